"""Sony IMX500 exports, simulated on the CPU by ONNX Runtime with Sony's operators.

It takes seconds a frame, and is for measuring an export's accuracy before it goes to a sensor.
"""

from collections.abc import Sequence
from pathlib import Path

from backends import onnx_file, simple_session
from backends.contract import Array, Finding, Options
from backends.library import Library, chatter_to_stderr, how_to_install
from backends.onnxruntime import CPU, import_runtime, input_spec

FIX = how_to_install("imx500")
QUANTISERS = Library("Sony's mct-quantizers", ("mct_quantizers",), FIX)
NMS = Library("Sony's edge-mdt-cl", ("edgemdt_cl.pytorch.nms.nms_ort",), FIX)


def probe() -> str | None:
    return QUANTISERS.probe() or NMS.probe()


@chatter_to_stderr()
def diagnose() -> list[Finding]:
    return [*QUANTISERS.diagnose(), *NMS.diagnose()]


@chatter_to_stderr()
def open(file: Path, options: Options) -> simple_session.Session:
    runtime, quantisers = import_runtime(), QUANTISERS.load()
    NMS.load()  # importing it registers its operators
    with QUANTISERS.failures():
        metadata = onnx_file.read_metadata(file)
        tuning = quantisers.get_ort_session_options()
        tuning.intra_op_num_threads = simple_session.threads(options)
        tuning.enable_mem_reuse = False  # the operators' outputs have no declared shapes
        session = runtime.InferenceSession(str(file), tuning, [CPU])
        spec = input_spec(session, {**metadata, **options.metadata})

        def infer(batch: Array) -> Sequence[Array]:
            return list(session.run(None, {spec.name: batch}))

        return simple_session.Session(spec, [infer], metadata)
