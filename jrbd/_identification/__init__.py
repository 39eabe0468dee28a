"""From a log of joint data to a better robot."""
