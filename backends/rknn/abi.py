"""The C types of librknnrt, unchanged from its release 1.6.0 to 2.3.2."""

from ctypes import (
    POINTER,
    Structure,
    c_char,
    c_char_p,
    c_float,
    c_int,
    c_int8,
    c_int32,
    c_size_t,
    c_uint8,
    c_uint32,
    c_uint64,
    c_void_p,
)

Context = c_size_t  # rknn_context is as wide as a pointer

KEEP_PRIORITY = 0x2000  # RKNN_FLAG_DISABLE_PROC_HIGH_PRIORITY
QUERY_COUNTS, QUERY_INPUT, QUERY_OUTPUT, QUERY_NATIVE_INPUT, QUERY_NATIVE_OUTPUT = 0, 1, 2, 8, 9
NCHW, NHWC, NC1HWC2 = range(3)  # rknn_tensor_format
FIXED_POINT, AFFINE = 1, 2  # rknn_tensor_qnt_type
DTYPES = (  # by rknn_tensor_type
    *("float32", "float16", "int8", "uint8", "int16", "uint16"),
    *("int32", "uint32", "int64", "bool"),
)

TIMEOUT, DEVICE_UNAVAILABLE, MALLOC_FAIL, DEVICE_UNMATCH, PLATFORM_UNMATCH = -2, -3, -4, -10, -13


class Counts(Structure):  # rknn_input_output_num
    _fields_ = (("n_input", c_uint32), ("n_output", c_uint32))


class Attributes(Structure):  # rknn_tensor_attr
    _fields_ = (
        ("index", c_uint32),
        ("n_dims", c_uint32),
        ("dims", c_uint32 * 16),
        ("name", c_char * 256),
        ("n_elems", c_uint32),
        ("size", c_uint32),
        ("fmt", c_int32),
        ("type", c_int32),
        ("qnt_type", c_int32),
        ("fl", c_int8),
        ("zp", c_int32),
        ("scale", c_float),
        ("w_stride", c_uint32),
        ("size_with_stride", c_uint32),
        ("pass_through", c_uint8),
        ("h_stride", c_uint32),
    )

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.dims[: self.n_dims])


class Memory(Structure):  # rknn_tensor_mem
    _fields_ = (
        ("virt_addr", c_void_p),
        ("phys_addr", c_uint64),
        ("fd", c_int32),
        ("offset", c_int32),
        ("size", c_uint32),
        ("flags", c_uint32),
        ("priv_data", c_void_p),
    )


FUNCTIONS: dict[str, tuple[type, ...]] = {  # the result, then the parameters
    "rknn_init": (c_int, POINTER(Context), c_char_p, c_uint32, c_uint32, c_void_p),
    "rknn_dup_context": (c_int, POINTER(Context), POINTER(Context)),
    "rknn_destroy": (c_int, Context),
    "rknn_query": (c_int, Context, c_int, c_void_p, c_uint32),
    "rknn_create_mem": (POINTER(Memory), Context, c_uint32),
    "rknn_set_io_mem": (c_int, Context, POINTER(Memory), POINTER(Attributes)),
    "rknn_destroy_mem": (c_int, Context, POINTER(Memory)),
    "rknn_run": (c_int, Context, c_void_p),
}
