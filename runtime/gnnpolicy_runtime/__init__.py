"""Drive a robot with a policy that gnnpolicy exported. It needs only numpy and onnxruntime."""

from gnnpolicy_runtime.driver import Driver
from gnnpolicy_runtime.recording import Recording, read_recording

__all__ = ["Driver", "Recording", "read_recording"]
