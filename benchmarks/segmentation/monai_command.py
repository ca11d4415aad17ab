"""The peer of prediction.py, as a command: MONAI's sliding window at its best on a CPU.

python benchmarks/segmentation/monai_command.py MODEL IMAGES OUT OVERLAP [MPP [IMAGE_MPP]]

It gets our network with its normalisations folded, channels last, bfloat16 weights where the CPU
has that, batches of four, and our quick reduced decoding. On a slide it skips the tiles that its
foreground mask finds empty. It writes only masks, and a slide's only at the model's scale.
"""

import math
import sys
from pathlib import Path

import numpy as np
import torch
from monai.inferers import sliding_window_inference
from monai.transforms import ForegroundMask
from PIL import Image
from torch.nn import functional

from histoquorum.io.images.pictures import image_frame, read_thumbnail
from histoquorum.networks.hardware import Hardware
from histoquorum.networks.prediction.freezing import freeze
from histoquorum.networks.storage import restore_network
from histoquorum.segmentation.model_folder import read_model

BATCH, THUMBNAIL = 4, 16


def main(model, images, out, overlap, mpp=None, image_mpp=None):
    card, weights = read_model(Path(model))
    hardware, n_classes = Hardware.find("cpu"), len(card.classes.classes)
    segmenter = freeze(restore_network(card.architecture, card.normalisation, weights), hardware)
    values = np.uint8([each.value for each in card.classes.classes])
    (Path(out) / "masks").mkdir(parents=True)
    for path in sorted(Path(images).iterdir()):
        frame = image_frame(path)
        factor = mpp and float(frame.mpp or image_mpp) / float(mpp)
        scaled = factor and [round(side * factor) for side in frame.shape]
        pixels = read_thumbnail(path, tuple(scaled or card.scaling.shape(frame.shape))[::-1])
        tissue = None
        if frame.slide:
            small = pixels[::THUMBNAIL, ::THUMBNAIL].transpose(2, 0, 1)
            tissue = ForegroundMask(threshold=230)(small)[0]

        def network(tiles, boxes, tissue=tissue):
            def wanted(box):
                rows, columns = (slice(s.start // THUMBNAIL, s.stop // THUMBNAIL) for s in box[2:])
                return tissue is None or bool(tissue[rows, columns].any())

            keep = torch.tensor([wanted(box) for box in boxes])
            logits = torch.zeros(len(tiles), n_classes, *tiles.shape[2:])
            if keep.any():
                batch = tiles[keep].contiguous(memory_format=torch.channels_last)
                logits[keep] = segmenter.network(batch).float()
            return logits

        image = ((torch.tensor(pixels) - segmenter.mean) / segmenter.deviation).permute(2, 0, 1)
        tile = [min(card.tile, 32 * math.ceil(side / 32)) for side in image.shape[1:]]
        with torch.inference_mode(), hardware.autocast():
            logits = sliding_window_inference(
                image[None], tile, BATCH, network, float(overlap), mode="gaussian", with_coord=True
            ).float()
        if not frame.slide and logits.shape[2:] != frame.shape:
            logits = functional.interpolate(logits, frame.shape, mode="bilinear")
        mask = Image.fromarray(values[logits[0].max(dim=0).indices.numpy()])
        mask.save(Path(out, "masks", f"{path.stem}.png"), compress_level=1)


if __name__ == "__main__":
    main(*sys.argv[1:])
