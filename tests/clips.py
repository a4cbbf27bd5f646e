"""A video file for tests that need only that there be one."""

import av


def write_still_clip(path, image, frames):
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", rate=25, width=image.shape[1], height=len(image))
        for _ in range(frames):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, format="rgb24")))
        container.mux(stream.encode())
