"""A dm_control environment as a camera sees it."""

import dm_env
import numpy as np
from dm_env import specs

from berus.config import Count, checked
from berus.errors import UsageError, unknown
from berus.types import NestedArray
from berus.wrappers.observations import ObservationWrapper

_FREE_CAMERA = -1


class MujocoPixelWrapper(ObservationWrapper):
    """Replaces the observation with a uint8 image of shape [height, width, 3].

    `camera_id` is the number or the name of one of the model's cameras, or -1 for the free one.
    """

    def __init__(
        self,
        environment: dm_env.Environment,
        *,
        height: int = 84,
        width: int = 84,
        camera_id: int | str = 0,
    ) -> None:
        if not hasattr(environment, "physics"):
            raise UsageError(
                f"MujocoPixelWrapper needs a dm_control environment, but this "
                f"{type(environment).__name__} has no physics."
            )
        self._size = checked("height", height, Count), checked("width", width, Count)
        super().__init__(environment, specs.Array((*self._size, 3), np.uint8, "pixels"))
        self._camera = (
            camera_id if isinstance(camera_id, str) else checked("camera_id", camera_id, int)
        )
        self._check_view()
        try:
            environment.physics.contexts  # noqa: B018  (Reading it starts OpenGL.)
        except Exception as error:
            raise UsageError(
                f"MuJoCo cannot start OpenGL: {error}. Without a display, set MUJOCO_GL=egl or "
                "MUJOCO_GL=osmesa before dm_control is imported."
            ) from error

    def _check_view(self) -> None:
        model = self._environment.physics.model
        names = [model.id2name(number, "camera") for number in range(model.ncam)]
        if isinstance(self._camera, str):
            if self._camera not in names:
                raise unknown("camera", self._camera, filter(None, names))
        elif not _FREE_CAMERA <= self._camera < model.ncam:
            raise UsageError(
                f"camera_id is {self._camera}, but it must be from -1, the free camera, to "
                f"{model.ncam - 1}."
            )
        most = model.vis.global_.offheight, model.vis.global_.offwidth
        if np.any(np.greater(self._size, most)):
            raise UsageError(
                f"height and width are {self._size}, but this model draws at most {most}. Its "
                "XML sets those as offheight and offwidth."
            )

    def _observe(self, timestep: dm_env.TimeStep) -> NestedArray:
        image = self._environment.physics.render(*self._size, camera_id=self._camera)
        # It comes as a flipped view, whose negative stride PyTorch refuses.
        return np.ascontiguousarray(image)
