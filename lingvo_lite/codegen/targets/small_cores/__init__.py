"""Kernels for cores without vector instructions: the Cortex-M0+ and RV32IM."""
