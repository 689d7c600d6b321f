"""The mathematics of the agents, as pure functions on tensors."""

from berus.losses._value import double_q_learning, huber, q_learning, select, td_error

__all__ = ["double_q_learning", "huber", "q_learning", "select", "td_error"]
