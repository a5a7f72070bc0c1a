from layoutopt.rules.frames import Frame, Layout


def slowdown(frame: Frame, layout: Layout) -> float:
    return 0


def transpose_time(move) -> float:
    return 1


SHUFFLE_TIME = 0.35
