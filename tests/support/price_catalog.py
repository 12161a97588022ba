"""A price catalog in SkyPilot's format. The machines are real, and the prices are made up."""

import csv
import itertools

_PLAIN = "InstanceType AcceleratorName AcceleratorCount vCPUs MemoryGiB"
#: Each cloud has its columns in an order of its own.
_COLUMNS = {
    "aws": f"{_PLAIN} GpuInfo Price SpotPrice Region AvailabilityZone Arch LocalDiskType "
    "NVMeSupported LocalDiskSize LocalDiskCount",
    "azure": f"{_PLAIN} GpuInfo Price SpotPrice Region Generation",
    "gcp": "InstanceType vCPUs MemoryGiB AcceleratorName AcceleratorCount GpuInfo Region "
    "AvailabilityZone Price SpotPrice",
    "lambda": f"{_PLAIN} Price Region GpuInfo SpotPrice",
}
#: Each region, its zones, and what its on-demand and spot prices are multiplied by.
_REGIONS = {
    "aws": [
        ("us-east-1", ["use1-az1", "use1-az2"], 1, 0.5),
        ("us-west-2", ["usw2-az1"], 1.1, 0.4),
        ("eu-west-1", ["euw1-az1"], 1.25, 0.6),
    ],
    "azure": [("eastus", [""], 1, 0.3), ("westeurope", [""], 1.2, 0.25)],
    "gcp": [
        ("us-central1", ["us-central1-a", "us-central1-b"], 1, 0.45),
        ("europe-west4", ["europe-west4-a"], 1.15, 0.35),
    ],
    "lambda": [("us-east-1", [""], 1, None), ("us-west-1", [""], 1.05, None)],
}
#: The machine, its accelerator and their count, its CPUs and memory, and dollars an hour.
_MACHINES = {
    "aws": [
        ("m6i.large", "", "", 2, 8, 0.1),
        ("m6i.2xlarge", "", "", 8, 32, 0.4),
        ("m6i.4xlarge", "", "", 16, 64, 0.8),
        ("c6i.2xlarge", "", "", 8, 16, 0.35),
        ("r6i.2xlarge", "", "", 8, 64, 0.52),
        ("t3.2xlarge", "", "", 8, 32, 0.2),
        ("g4dn.xlarge", "T4", 1, 4, 16, 0.55),
        ("g6.xlarge", "L4", 1, 4, 16, 0.8),
        ("g6.4xlarge", "L4", 1, 16, 64, 1.3),
        ("g6.12xlarge", "L4", 4, 48, 192, 4.6),
        ("g5.xlarge", "A10G", 1, 4, 16, 2),
        ("p4d.24xlarge", "A100", 8, 96, 1152, 22),
        ("p5.48xlarge", "H100", 8, 192, 2048, 55),
    ],
    "azure": [
        ("Standard_D2s_v5", "", "", 2, 8, 0.11),
        ("Standard_D8s_v5", "", "", 8, 32, 0.38),
        ("Standard_E8s_v5", "", "", 8, 64, 0.5),
        ("Standard_B8ms", "", "", 8, 32, 0.25),
        ("Standard_NC4as_T4_v3", "T4", 1, 4, 28, 0.53),
        ("Standard_NC16as_T4_v3", "T4", 1, 16, 110, 1.2),
        ("Standard_NC24ads_A100_v4", "A100-80GB", 1, 24, 220, 3.7),
        ("Standard_ND96asr_v4", "A100", 8, 96, 900, 27),
    ],
    "gcp": [
        ("n2-standard-2", "", "", 2, 8, 0.09),
        ("n2-standard-8", "", "", 8, 32, 0.39),
        ("n2-highmem-8", "", "", 8, 64, 0.53),
        ("e2-standard-8", "", "", 8, 32, 0.27),
        ("n1-standard-4", "", "", 4, 15, 0.19),
        ("n1-highmem-4", "", "", 4, 26, 0.24),
        ("n1-standard-8", "", "", 8, 30, 0.37),
        ("n1-highmem-8", "", "", 8, 52, 0.47),
        ("n1-highmem-16", "", "", 16, 104, 0.95),
        ("g2-standard-4", "", "", 4, 16, 0.15),
        ("g2-standard-16", "", "", 16, 64, 0.59),
        ("g2-standard-48", "", "", 48, 192, 1.76),
        ("a2-highgpu-1g", "", "", 12, 85, 0.74),
        ("a2-highgpu-8g", "", "", 96, 680, 5.9),
        ("a3-highgpu-8g", "", "", 208, 1872, 9.5),
        ("", "T4", 1, "", "", 0.35),
        ("", "V100", 1, "", "", 2.5),
        ("", "L4", 1, "", "", 0.56),
        ("", "L4", 4, "", "", 2.24),
        ("", "A100", 1, "", "", 2.9),
        ("", "A100", 8, "", "", 23.2),
        ("", "H100", 8, "", "", 78),
    ],
    "lambda": [
        ("gpu_1x_a10", "A10", 1, 30, 200, 0.75),
        ("gpu_1x_a100", "A100", 1, 30, 200, 1.3),
        ("gpu_8x_a100", "A100", 8, 124, 1800, 10.4),
        ("gpu_8x_h100_sxm5", "H100", 8, 208, 1800, 24),
    ],
}


def write(folder, least_bytes=0):
    """Write each cloud's file. With `least_bytes`, dearer regions fill it up to that size."""
    for cloud, columns in _COLUMNS.items():
        (folder / cloud).mkdir(parents=True, exist_ok=True)
        with open(folder / cloud / "vms.csv", "w", newline="") as file:
            out = csv.DictWriter(file, columns.split(), extrasaction="ignore")
            out.writeheader()
            for region in _REGIONS[cloud]:
                out.writerows(_rows(cloud, *region))
            for n in itertools.takewhile(lambda _: file.tell() < least_bytes, itertools.count()):
                # A real catalog has some thirty regions, and many more machines.
                rows = _rows(cloud, f"far-{n % 30}", [f"far-{n % 30}-{z}" for z in "abc"], 2, 1)
                out.writerows(rows if n < 30 else (_renamed(row, n // 30) for row in rows))
    return folder


def _rows(cloud, region, zones, on_demand, spot):
    for zone, (*machine, price) in itertools.product(zones, _MACHINES[cloud]):
        _, gpu, count, *_ = machine
        info = {"Gpus": [{"Name": gpu, "Count": count, "MemoryInfo": {"SizeInMiB": 16384}}]}
        yield dict(zip(_PLAIN.split(), machine, strict=True)) | {
            "GpuInfo": info | {"TotalGpuMemoryInMiB": 16384 * count} if gpu else "",
            "Price": round(price * on_demand, 4),
            "SpotPrice": spot and round(price * spot, 4),
            "Region": region,
            "AvailabilityZone": zone,
            "Arch": "x86_64",
            "Generation": "V1,V2",
        }


def _renamed(row, family):
    gpu = row["AcceleratorName"] and f"X{family}"
    return row | {"InstanceType": f"x{family}{row['InstanceType']}", "AcceleratorName": gpu}
