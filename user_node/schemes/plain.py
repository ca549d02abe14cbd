"""The control: the shared layers as given. The provider can read all of it."""

from user_node.scheme import Scheme

PLAIN = Scheme("plain")
