"""A policy as ONNX files with test vectors, for bidders that do not run Python."""

from importlib.resources import files as package_files

from sorl_data.registry.onnx.bids import bids_to_onnx
from sorl_data.registry.onnx.graph import to_onnx
from sorl_data.registry.onnx.vectors import vectors_of
from sorl_data.serving import Policy

__all__ = ["files_for_ports", "to_onnx"]


def files_for_ports(policy: Policy) -> dict[str, bytes]:
    """The files that an export holds for other languages, by name."""
    files = {"policy.onnx": to_onnx(policy), "test_vectors.json": vectors_of(policy)}
    files["example.mjs"] = package_files(__name__).joinpath("example.mjs").read_bytes()
    if policy.model.shading:
        files["bids.onnx"] = bids_to_onnx(policy.policy_id, policy.model.shading)
    return files
