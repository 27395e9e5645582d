"""PINN-PI and the direct PINN."""
