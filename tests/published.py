"""Small copies of the published data sets' layouts."""

from helpers import save_image
from rebair_sdk.testing import photo

WHOLE = photo(200, 300)
LMR_HEADER = "target,H,M1,M2,L1,L2,p0,p1,p2,p3,p4,p5,scene"


def view(number, height=42, width=54):
    return WHOLE[..., 3 * number : 3 * number + height, 5 * number : 5 * number + width]


def cufed5(folder, groups=1):
    for group in range(groups):
        for number in range(6):
            save_image(view(number, 42 + number), folder / f"{group:03}_{number}.png")
    return folder


def wr_sr(folder):
    save_image(view(0), folder / "input/001.png")
    save_image(view(1, 50, 39), folder / "ref/001_ref.png")
    return folder


def lmr_test(folder):
    for number, name in enumerate(["m.jpg", "a.jpg", "z.jpg"]):
        save_image(view(number, 42 + 3 * number), folder / "0015_m.jpg" / name)
    return folder


def lmr_train(folder):
    rows = [LMR_HEADER]
    for scene in ("0000", "0070"):
        for number in range(6):
            save_image(view(number, 120, 160), folder / f"MegaDepth_v3_5ref/{scene}/{number}.jpg")
        centres = (f'"({90 - 5 * number}, {60 - 3 * number})"' for number in range(6))
        rows.append(",".join([*(f"{number}.jpg" for number in range(6)), *centres, scene]))
    (folder / "meta_info_MegaDepth_v3_5ref.csv").write_text("\n".join(rows) + "\n")
    return folder
