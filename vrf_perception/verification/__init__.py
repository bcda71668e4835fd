"""`verify`: a second look at people. docs/verify.md describes it. Only `verifier` and `dinov2` load torch."""
