"""A multi-band image, in Zarr or NetCDF, to a label map with the image's coordinates.

python pipelines/segment_image.py scene.zarr labels.zarr -k 12 --bands band
"""

import argparse
from pathlib import Path

from distributed import Client

import rpdask


def segment_image(source: str, output: Path, k: int, bands: str = "band") -> None:
    if output.exists():
        raise FileExistsError(f"{output} exists")
    image = rpdask.open_dataset(source, feature_dim=bands)
    # A pixel with nodata in any band gets the label -1.
    model = rpdask.RPHash(k, on_invalid="skip", random_state=0).fit(image)

    label_map = model.labels_.rename("labels").drop_encoding().chunk("auto")
    label_map.to_zarr(output, consolidated=False, write_empty_chunks=True)

    shares = model.cluster_sizes_ / model.cluster_sizes_.sum()
    for label, (share, spectrum) in enumerate(zip(shares, model.cluster_centers_, strict=True)):
        print(f"class {label}: {share:6.1%} of the pixels, mean bands {spectrum.round(3)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source", help="a Zarr group or NetCDF file that xarray reads")
    parser.add_argument("output", type=Path, help="a new Zarr group")
    parser.add_argument("-k", type=int, required=True)
    parser.add_argument("--bands", default="band", help='their dimension, or "variable"')
    parser.add_argument("--scheduler", help="a scheduler's address; by default, a local cluster")
    args = vars(parser.parse_args())
    address = args.pop("scheduler")
    with Client(address) if address else Client(host="127.0.0.1", dashboard_address="127.0.0.1:0"):
        segment_image(**args)
