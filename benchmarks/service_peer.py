"""The server that one would write first: FastAPI around a ResNet-34 U-Net in torch, at 256×256."""

import io

import numpy as np
import segmentation_models_pytorch as smp
import torch
from fastapi import FastAPI, Response, UploadFile
from PIL import Image

app = FastAPI()
network = smp.Unet("resnet34", encoder_weights=None, in_channels=1).eval()


@app.post("/api/v1/predictions")
def predict(files: UploadFile) -> Response:
    picture = Image.open(files.file).convert("L")
    pixels = torch.from_numpy(np.asarray(picture.resize((256, 256)), np.float32) / 255)
    with torch.inference_mode():
        mask = network(pixels[None, None])[0, 0] > 0
    Image.fromarray(mask.numpy()).resize(picture.size).save(stream := io.BytesIO(), "PNG")
    return Response(stream.getvalue(), media_type="image/png")
