import numpy as np
import pytest
import tifffile
import torch
from PIL import Image, ImageOps

import kanpnp as kp

KERNEL = torch.tensor([[0, 1.5, 0], [2, 4, 0.5]], dtype=torch.float64)


@pytest.mark.parametrize(
    "text",
    [
        "0 1.5 0\n2 4 0.5",
        "0,1.5,0\r\n2,4,.5\r\n\r\n",
        "\ufeff0; 1,5; 0\n2; 4; 0,5\n;;\n",
        "0\t1,5\t0\n2\t4\t5e-1",
        "0 1,5 0\n2 4 0,5",
        'Camera shake\na,b,c\n"0","1,5","0"\n2, 4, 0.5  # last row',
        "h = [0 1.5 0;\n 2 4 0.5]",
        ",0,1.5,0,\n,2,4,0.5,",
        "[[0, 1.5, 0], [2, 4, 0.5]]",
        "[[0, 1.5, 0],\n [2, 4, 0.5]]",
        "0% 15% 0%\n20% 40% 5%",
        "0 18,75% 0\n25% 50% 6,25%",
        "2024_05_02 lens_2\n0 1.5 0\n2 4 0.5",
        "Shake of 2 May\n0; 18,75 %; 0\n25\u00a0%; 50 %; 6,25 %",
        "0 15e\u22121 0\n2\u00a04\u00a05e\u20131",
        "sigma = 1.6\n2024-05-02\n3x2 kernel\n--- --- ---\n0 1.5 0\n2 4 0.5",
    ],
)
def test_load_kernel_parses_table_dialects(tmp_path, text):
    (tmp_path / "k.csv").write_bytes(text.encode())
    torch.testing.assert_close(kp.load_kernel(tmp_path / "k.csv"), KERNEL / 8)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 2 1\n2 4", "line 2 has 2 cells"),
        ("1% 2%\n1% 2% 3%", "line 1 has 2 cells"),
        ("0,25%\n0,5%", "may be decimal"),
        ("1,,\n,1,\n,,1", "'' is not a number"),
        ("O 1 0\n1 1 1", "'O' is not a number"),
        ("1/3 1/3 1/3\n1 1 1", "'1/3' is not a number"),
        ("0,25\n0,5\n0,25", "may be decimal"),
        ("1,2x,1\n2,4,2", "'2x' is not a number"),
        ("1,,1\n2,4,2", "'' is not a number"),
        ("0,1,2\n.1,.2,.1\n.2,.4,.2", "first row looks like an index"),
        ("#DIV/0!,1\n1,1", "'#DIV/0!' is not a number"),
        ("6% 12% 6%\n12 25 12\n6 12 6", "'6%' is a percentage"),
        ("1px 2px 1px\n2 4 2", "'1px' is not a number"),
        ("¼ ½ ¼\n1 2 1", "'¼' is not a number"),
        ("- 1 -\n1 4 1", "'-' is not a number"),
        ("NA,1,NA\n1,4,1", "'NA' is not a number"),
        ("nan 1\n1 1", "NaN"),
        ("0 0\n0 0", "all zero"),
        ("1 -1", "positive sum"),
        ("", "no rows"),
    ],
)
def test_load_kernel_rejects_invalid_or_ambiguous_table(tmp_path, text, message):
    (tmp_path / "k.txt").write_text(text, encoding="utf-8")
    with pytest.raises(ValueError, match=f"k.txt.*{message}"):
        kp.load_kernel(tmp_path / "k.txt")


def test_load_kernel_reads_arrays_and_images(tmp_path):
    np.save(tmp_path / "k.npy", KERNEL.numpy())
    Image.fromarray((KERNEL * 50).byte().numpy()).save(tmp_path / "k.png")
    tifffile.imwrite(tmp_path / "k.tif", 1000 * KERNEL.float().numpy())  # a microscope's counts
    for name in ("k.npy", "k.png", "k.tif"):
        torch.testing.assert_close(kp.load_kernel(tmp_path / name), KERNEL / 8)
    ImageOps.invert(Image.open(tmp_path / "k.png")).save(tmp_path / "negative.png")
    with pytest.raises(ValueError, match="dark on light"):
        kp.load_kernel(tmp_path / "negative.png")


def test_load_kernel_parses_unicode_minus_in_first_row(tmp_path):
    (tmp_path / "k.txt").write_bytes("\u22121 \u22121 \u22121\n1 2 1".encode())
    assert kp.load_kernel(tmp_path / "k.txt").tolist() == [[-1, -1, -1], [1, 2, 1]]


@pytest.mark.filterwarnings("ignore")  # Python's parser warns about some corrupt headers
def test_load_kernel_reports_corrupt_npy_header(tmp_path):
    path, messages = tmp_path / "k.npy", []
    np.save(path, KERNEL.numpy())
    content = path.read_bytes()
    variants = [content[:length] for length in (0, 7, 40, 140)]
    variants += [
        content[:n] + bytes([b]) + content[n + 1 :] for n in range(72) for b in b"\0(,'b\n"
    ]
    variants += [content.replace(b"(2, 3), }" + b" " * 20, b"(2, 3" + b"0" * 20 + b"), }")]
    for data in variants:
        path.write_bytes(data)
        try:
            kp.load_kernel(path)
        except ValueError as error:
            messages.append(str(error))
    assert len(messages) > 0.9 * len(variants)
    assert all("k.npy" in message and "\n" not in message for message in messages)
    np.save(path, KERNEL.numpy() * 1j)
    with pytest.raises(ValueError, match="real numbers"):
        kp.load_kernel(path)


@pytest.mark.parametrize(("offset", "noise"), [(100, 0), (100, 5), (3000, 5), (-20, 0)])
@pytest.mark.parametrize("size", [15, 41])
def test_load_kernel_subtracts_sensor_offset(tmp_path, photo, offset, noise, size):
    clean = kp.gaussian_kernel(1.6, size)
    counts = 2000 * clean / clean.max() + offset + noise * torch.randn_like(clean)
    tifffile.imwrite(tmp_path / "psf.tif", counts.float().numpy())
    y = kp.Blur(clean).A(photo) + 0.005 * torch.randn_like(photo)
    measured, ideal = (
        kp.psnr(kp.restore(y, kp.Blur(kernel), prior="none", noise=0.005).image, photo)
        for kernel in (kp.load_kernel(tmp_path / "psf.tif"), clean)
    )
    assert measured > ideal - 0.1


def test_load_kernel_preserves_wide_kernel(tmp_path):
    squared = (torch.arange(-10.0, 11)[:, None] ** 2 + torch.arange(-10.0, 11) ** 2).double()
    kernels = [kp.gaussian_kernel(sigma, size) for sigma in (1, 3, 30) for size in (3, 7, 15)]
    kernels += [torch.ones(9, 9), torch.eye(9), squared < 100, 1 / (4 + squared)]
    for kernel in kernels:
        np.save(tmp_path / "k.npy", kernel.numpy())
        torch.testing.assert_close(
            kp.load_kernel(tmp_path / "k.npy"), kernel.double() / kernel.sum()
        )


@pytest.mark.parametrize("suffix", ["npy", "NPY", "txt", "csv", "tsv", "tif", "png"])
def test_save_kernel_round_trips(tmp_path, suffix):
    motion = torch.zeros(15, 15, dtype=torch.float64)
    motion[7, 1:9], motion[2:7, 8] = torch.rand(8), torch.rand(5)
    path = tmp_path / f"k.{suffix}"
    for kernel in (motion, kp.gaussian_kernel(1.6), KERNEL, torch.ones(1, 1), torch.ones(5, 1)):
        kp.save_kernel(path, kernel, overwrite=True)
        expected = kernel.double() / kernel.sum()
        torch.testing.assert_close(kp.load_kernel(path), expected, atol=1e-5, rtol=0)
    with pytest.raises(FileExistsError):
        kp.save_kernel(path, motion)
    assert list(tmp_path.iterdir()) == [path]


def test_save_kernel_rejects_lossy_format(tmp_path):
    with pytest.raises(ValueError, match="must end in"):
        kp.save_kernel(tmp_path / "k.jpg", KERNEL)
    with pytest.raises(ValueError, match="negative weights"):
        kp.save_kernel(tmp_path / "k.png", kp.SuperResolution(2).kernel)
    assert not list(tmp_path.iterdir())
