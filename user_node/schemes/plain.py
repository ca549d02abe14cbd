"""The control: the client's layers, unchanged. The provider can read all of it."""

from user_node.scheme import Scheme

PLAIN = Scheme(
    "plain", about="Hides nothing: your machine runs the model's first layers and sends their output, as a baseline."
)
