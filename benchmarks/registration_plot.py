"""The plot of registration's true error against its stated bound."""

from PIL import Image, ImageDraw

COLOURS = {"fault-free sweep": "#1b6ca8", "lag": "#2a9d6a", "speed of sound": "#b8860b", "rough cloud": "#c0392b"}


def draw(path, trials):
    """Plot each trusted result's true error against its stated bound."""
    most_mm = 5

    def at(bound_mm, true_mm):
        return 70 + min(bound_mm, most_mm) * 110, 580 - min(true_mm, most_mm) * 110

    image = Image.new("RGB", (650, 640), "white")
    pen = ImageDraw.Draw(image)
    for mm in range(most_mm + 1):
        pen.line([at(mm, 0), at(mm, most_mm)], "#dddddd")
        pen.line([at(0, mm), at(most_mm, mm)], "#dddddd")
        pen.text((at(mm, 0)[0], 588), str(mm), "black", anchor="mt", font_size=14)
        pen.text((60, at(0, mm)[1]), str(mm), "black", anchor="rm", font_size=14)
    pen.line([at(0, 0), at(most_mm, most_mm)], "black")
    pen.text((345, 612), "Stated 95% bound, mm", "black", anchor="mt", font_size=15)
    pen.text((10, 6), "True error, mm. Points above the line exceed their bound.", "black", font_size=15)
    for line, (kind, rows) in enumerate(trials.items()):
        pen.text((85, 42 + 20 * line), kind, COLOURS[kind], font_size=15)
        for _, true_mm, _, bound_mm in rows:
            pen.circle(at(bound_mm, true_mm), 2, COLOURS[kind])
    image.save(path, optimize=True)
