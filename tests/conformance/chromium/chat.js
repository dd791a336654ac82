// On the page of the chat example: a second visitor comes in a frame, both talk, and the second
// leaves. It gives the lines that the first has seen.

(async () => {
    const lines = (page) => [...page.querySelectorAll("li")].map((line) => line.textContent);

    async function see(page, line) {
        const giveUp = Date.now() + 60_000;
        while (!lines(page).includes(line)) {
            if (Date.now() > giveUp) throw new Error(`no "${line}" in: ${lines(page).join(" | ")}`);
            await new Promise((resolve) => setTimeout(resolve, 20));
        }
    }

    function submit(page, text) {
        page.querySelector("input").value = text;
        page.querySelector("button").click();
    }

    submit(document, "Zoë");
    await see(document, "Zoë has joined");

    const frame = Object.assign(document.createElement("iframe"), { src: "/" });
    await new Promise((resolve) => {
        frame.onload = resolve;
        document.body.append(frame);
    });
    const other = frame.contentDocument;
    submit(other, "<i>Bo</i> & co");
    await see(other, "<i>Bo</i> & co has joined");

    submit(document, "hello 👋");
    await see(other, "Zoë hello 👋");
    submit(other, '<img src="x">');
    await see(document, '<i>Bo</i> & co <img src="x">');

    frame.remove();
    await see(document, "<i>Bo</i> & co has left");
    return lines(document).join(" | ");
})();
