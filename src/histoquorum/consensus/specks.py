"""The size below which an area is a slip of the pen and not a finding about the tissue."""


def speck_limit(image_pixels: int) -> int:
    """100 pixels, but no more than 0.5% of a small image and no less than 0.002% of a large one."""
    return max(min(100, image_pixels // 200), image_pixels // 50_000)
