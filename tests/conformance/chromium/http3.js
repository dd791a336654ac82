// On the shop of the edge example, which has come over TCP: waits until the browser has found HTTP/3,
// loads a page of many files, and then goes on with edge.js.

(async () => {
    const giveUp = Date.now() + 60_000;
    for (let count = 0; Date.now() < giveUp; count++) {
        await (await fetch(`/?probe=${count}`)).text();
        await new Promise((resolve) => setTimeout(resolve, 100));
        if (performance.getEntriesByType("resource").at(-1).nextHopProtocol == "h3") break;
    }

    const frame = Object.assign(document.createElement("iframe"), { src: "/many/" });
    await new Promise((resolve) => (document.body.appendChild(frame).onload = resolve));
    const page = frame.contentWindow;
    const files = page.performance.getEntriesByType("resource").filter((it) => it.nextHopProtocol == "h3");
    const pictures = [...page.document.images].filter((it) => it.naturalWidth > 0);
    const site = `${files.length} files over h3, ${page.scripts} scripts run, ${pictures.length} pictures shown`;

    return `${site}; ${await eval(await (await fetch("/edge.js")).text())}`;
})();
