"""The counts that stand in for timings on a GPU, on a program that is small enough to count on paper."""

from benchmarks.hlo_traffic import Program

PROGRAM = """HloModule jit_step

%double (x: bf16[4,8]) -> f32[4,8] {
  %x = bf16[4,8]{1,0} parameter(0)
  ROOT %wide = f32[4,8]{1,0} convert(%x)
}

%read_row (all: f32[4,8], index: s32[]) -> f32[1,8] {
  %all = f32[4,8]{1,0} parameter(0)
  %index = s32[] parameter(1)
  ROOT %row = f32[1,8]{1,0} dynamic-slice(%all, %index, %index), dynamic_slice_sizes={1,8}
}

%write_row (all: f32[4,8], row: f32[1,8], index: s32[]) -> f32[4,8] {
  %all = f32[4,8]{1,0} parameter(0)
  %row = f32[1,8]{1,0} parameter(1)
  %index = s32[] parameter(2)
  ROOT %updated = f32[4,8]{1,0} dynamic-update-slice(%all, %row, %index, %index)
}

%sliced_matmul (all: f32[4,8]) -> f32[1,1] {
  %all = f32[4,8]{1,0} parameter(0)
  %row = f32[1,8]{1,0} slice(%all), slice={[0:1], [0:8]}
  ROOT %product = f32[1,1]{1,0} custom-call(%row, %row), custom_call_target="__cublas$lt$matmul"
}

%convolve (image: f32[4,8]) -> f32[4,4] {
  %image = f32[4,8]{1,0} parameter(0)
  ROOT %result = f32[4,4]{1,0} convolution(%image, %image), dim_labels=bf_oi->bf, convolution_kind=fprop
}

%body (rows: f32[4,8]) -> f32[4,8] {
  %rows = f32[4,8]{1,0} parameter(0)
  %zero = s32[] constant(0)
  %read = f32[1,8]{1,0} fusion(%rows, %zero), kind=kLoop, calls=%read_row
  ROOT %write = f32[4,8]{1,0} fusion(%rows, %read, %zero), kind=kLoop, calls=%write_row
}

%copying (rows: f32[4,8]) -> f32[4,8] {
  %rows = f32[4,8]{1,0} parameter(0)
  ROOT %copied = f32[4,8]{1,0} copy(%rows)
}

%passing (rows: f32[4,8]) -> f32[4,8] {
  ROOT %rows = f32[4,8]{1,0} parameter(0)
}

ENTRY %main (x: bf16[4,8], flag: pred[]) -> f32[4,8] {
  %x = bf16[4,8]{1,0} parameter(0)
  %flag = pred[] parameter(1)
  %matmul = (bf16[4,4]{1,0}, s8[16]{0}) custom-call(%x, %x), custom_call_target="__cublas$lt$matmul"
  %cast = f32[4,8]{1,0} fusion(%x), kind=kLoop, calls=%double, metadata={op_name="jit(step)/convert"}
  %wrapped = f32[1,1]{1,0} fusion(%cast), kind=kCustom, calls=%sliced_matmul
  %convolved = f32[4,4]{1,0} fusion(%cast), kind=kCustom, calls=%convolve
  %loop = f32[4,8]{1,0} while(%cast), body=%body, backend_config={"known_trip_count":{"n":"3"}}
  ROOT %either = f32[4,8]{1,0} conditional(%flag, %loop, %loop), branch_computations={%copying, %passing}
}
"""


def test_each_kernel_is_counted_with_its_launches_and_bytes():
    kernels = Program(PROGRAM).kernels()
    counts = {kernel.name: (kernel.launches, kernel.num_bytes, kernel.is_matmul) for kernel in kernels}
    assert counts == {
        "matmul": (1, 64 + 64 + 32 + 16, True),  # Both operands, the result and the workspace.
        "cast": (1, 64 + 128, False),
        "wrapped": (1, 32 + 4, True),
        "convolved": (1, 128 + 64, True),
        "read": (3, 32 + 4 + 32, False),  # One row and the index are read, and the row is written.
        "write": (3, 32 + 4 + 32, False),  # In place, so the other rows stay where they are.
        "copied": (0.5, 128 + 128, False),
    }


def test_a_kernel_names_its_result_and_origin():
    (cast,) = (kernel for kernel in Program(PROGRAM).kernels() if kernel.name == "cast")
    assert (cast.shape, cast.origin) == ("f32[4,8]", "jit(step)/convert")


def test_branches_are_counted():
    assert Program(PROGRAM).num_branches() == 1
