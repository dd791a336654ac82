// On the shop of the edge example: keeps fetching from both sites until the event stream and the
// WebSocket have each reached a third process, and says what went wrong meanwhile.

(async () => {
    const pause = () => new Promise((resolve) => setTimeout(resolve, 20));
    const [processes, closes, failures] = [[], [], []];
    let echoes = 0;
    let isOver = false;

    new EventSource("/events").onmessage = ({ data }) => processes.includes(data) || processes.push(data);

    function connect() {
        const socket = new WebSocket(`wss://${location.host}/ws`);
        socket.onopen = () => socket.send("ping");
        socket.onmessage = () => echoes++;
        socket.onclose = ({ code }) => closes.push(code) < 10 && connect();
    }
    connect();

    async function load(url, isRight) {
        while (!isOver) {
            try {
                const response = await fetch(url, { cache: "no-store", mode: "no-cors" });
                if (!(await isRight(response))) failures.push(`${url}: ${response.status}`);
            } catch (error) {
                failures.push(`${url}: ${error}`);
            }
        }
    }
    const isShop = async (response) => (await response.text()).includes("This is the shop");
    // A page may not read another site's response.
    const blog = `https://blog.localhost:${location.port}/`;
    const loads = [load("/?a", isShop), load("/?b", isShop), load(blog, () => true)];

    const giveUp = Date.now() + 120_000;
    for (let count = 1; count <= 3; count++) {
        while ((processes.length < count || echoes < count) && Date.now() < giveUp) await pause();
        await fetch(`/?reached=${processes[count - 1]}`);
    }
    isOver = true;
    await Promise.all(loads);

    const protocol = `${location.protocol} ${performance.getEntriesByType("navigation")[0].nextHopProtocol}`;
    return `${protocol}; ${processes.length} processes; closes ${closes}; ${failures.length} failures ${failures}`;
})();
