"""A policy as ONNX files with test vectors, for bidders that do not run Python."""

from sorl_data.registry.onnx.bids import bids_to_onnx
from sorl_data.registry.onnx.graph import to_onnx
from sorl_data.registry.onnx.vectors import vectors_of
from sorl_data.serving import Policy

__all__ = ["files_for_ports", "to_onnx"]


def files_for_ports(policy: Policy) -> dict[str, bytes]:
    """The files that an export holds for other languages, by name."""
    files = {"policy.onnx": to_onnx(policy), "test_vectors.json": vectors_of(policy)}
    if policy.model.shading:
        files["bids.onnx"] = bids_to_onnx(policy.policy_id, policy.model.shading)
    return files
