"""The two ways to talk to Triton. A client serves one thread at a time."""

import json
import math
import ssl
import weakref
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from backends.contract import Array, BackendError
from backends.library import MAX_CAUSE_LENGTH, Library, how_to_install

GRPC = Library("Triton's gRPC client", ("tritonclient.grpc",), how_to_install("triton"))
HEADER_LENGTH = "Inference-Header-Content-Length"
MAX_REPLY_BYTES = 256_000_000
ALIGNMENT = 16  # bytes. The numbers after a reply's JSON are placed at a multiple of this.
DTYPES = {
    **{f"FP{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{
        f"{sign}INT{bits}": f"{sign.lower()}int{bits}"
        for sign in ("", "U")
        for bits in (8, 16, 32, 64)
    },
}
DATATYPES = {dtype: datatype for datatype, dtype in DTYPES.items()}


class GrpcClient:
    def __init__(self, scheme: str, address: str, model: str, timeout: float) -> None:
        self._grpc = GRPC.load()
        self._client = self._grpc.InferenceServerClient(address)
        self._request = {"model_name": model, "client_timeout": timeout}

    def config(self) -> Any:
        with GRPC.failures("get the model"):
            return self._client.get_model_config(as_json=True, **self._request)["config"]

    def infer(self, input: str, outputs: Sequence[str], batch: Array) -> list[Array]:
        with GRPC.failures("run the model"):
            tensor = self._grpc.InferInput(input, batch.shape, DATATYPES[batch.dtype.name])
            tensor.set_data_from_numpy(batch)
            reply = self._client.infer(inputs=[tensor], **self._request)
            return [reply.as_numpy(name) for name in outputs]


class HttpClient:
    """An HTTP client. NVIDIA's uses gevent, whose sockets work only in their own thread."""

    def __init__(self, scheme: str, address: str, model: str, timeout: float) -> None:
        import httpx

        try:
            self._server = httpx.Client(
                base_url=f"{scheme}://{address}/v2/models/{model}",
                verify=scheme == "https" and ssl.create_default_context(),
                headers={"Accept-Encoding": "identity"},
                timeout=timeout,
                trust_env=False,
            )
        except httpx.InvalidURL as error:
            raise BackendError(f"{address} is not a host and port") from error
        self._address, self._buffer = address, memoryview(bytearray())
        weakref.finalize(self, self._server.close)

    def config(self) -> Any:
        return self._ask("GET", "config", b"", {})[0]

    def infer(self, input: str, outputs: Sequence[str], batch: Array) -> list[Array]:
        tensor = {
            "name": input,
            "shape": batch.shape,
            "datatype": DATATYPES[batch.dtype.name],
            "parameters": {"binary_data_size": batch.nbytes},
        }
        header = json.dumps({"inputs": [tensor], "parameters": {"binary_data_output": True}})
        # A joined copy of the tensor would live on with the request, until garbage is collected.
        body, size = [header.encode(), batch.data.cast("B")], len(header) + batch.nbytes
        lengths = {HEADER_LENGTH: str(len(header)), "Content-Length": str(size)}
        reply, data = self._ask("POST", "infer", body, lengths)
        arrays, offset = {}, 0
        try:
            for output in reply["outputs"]:
                shape, dtype = output["shape"], DTYPES[output["datatype"]]
                array = np.frombuffer(data, dtype, math.prod(shape), offset)
                arrays[output["name"]] = array.reshape(shape)
                offset += array.nbytes
            return [arrays[name] for name in outputs]
        except (LookupError, TypeError, ValueError, OverflowError):
            raise BackendError(f"{self._address} sent outputs that cannot be read") from None

    def _ask(
        self, method: str, action: str, body: Any, headers: dict[str, str], again: bool = True
    ) -> tuple[Any, memoryview]:
        """Return the reply's JSON, and the binary data that follows it."""
        import httpx

        try:
            with self._server.stream(method, action, content=body, headers=headers) as response:
                split = int(response.headers.get(HEADER_LENGTH, MAX_REPLY_BYTES))
                whole = self._receive(response.iter_raw(), start=-split % ALIGNMENT)
            reply, data = json.loads(bytes(whole[:split])), whole[split:]
        except (httpx.HTTPError, ValueError) as error:
            if again and isinstance(error, httpx.NetworkError | httpx.RemoteProtocolError):
                return self._ask(method, action, body, headers, False)  # Idle links get dropped.
            cause = str(error)[:MAX_CAUSE_LENGTH]
            raise BackendError(f"no Triton server answers at {self._address}: {cause}") from error
        if response.status_code != httpx.codes.OK:
            said = reply.get("error") if isinstance(reply, dict) else response.reason_phrase
            raise BackendError(f"Triton refused: {str(said)[:MAX_CAUSE_LENGTH]!r}")
        return reply, data

    def _receive(self, chunks: Iterable[bytes], start: int) -> memoryview:
        """Gather a reply in the buffer that every frame reuses, from that offset on."""
        end = start
        for chunk in chunks:
            at, end = end, end + len(chunk)
            if end > MAX_REPLY_BYTES:
                raise ValueError("the reply is too large")
            if end > len(self._buffer):  # Earlier outputs may still use it, so it cannot grow.
                self._buffer = memoryview(bytearray(self._buffer).ljust(2 * end))
            self._buffer[at:end] = chunk
        return self._buffer[start:end]
