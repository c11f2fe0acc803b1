"""The methods that KAN-PnP is compared with. Each runs through the same operators and ADMM."""
