"""What both parties need: the wire, TLS, slices of a model and the inverter."""
