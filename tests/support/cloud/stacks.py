"""CloudFormation, which moto does with no regard to the caller's rights."""


class Stacks:
    """Methods named as operations answer those calls."""
