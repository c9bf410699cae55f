"""JAX's settings for a command: the cluster and the precision."""


def start_jax(*, distributed: bool) -> None:
    """Choose float64, except on a TPU, where it has only the range of float32."""
    import jax

    # Asking for the backend starts it, after which no cluster can be joined.
    if distributed:
        try:
            jax.distributed.initialize()
        except (ValueError, RuntimeError) as error:
            raise ValueError(
                f"--distributed could not join a cluster, such as a Slurm job or a TPU pod: {error}"
            ) from None
    if jax.default_backend() != "tpu":
        jax.config.update("jax_enable_x64", True)
