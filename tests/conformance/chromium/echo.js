// On a page of async_service: gives the page's protocol, its text and a WebSocket's echo.

new Promise((resolve, reject) => {
    const socket = new WebSocket(`wss://${location.host}/ws`);
    const protocol = performance.getEntriesByType("navigation")[0].nextHopProtocol;
    socket.onopen = () => socket.send("ping");
    socket.onmessage = (echo) => resolve(`${protocol} ${document.body.innerText.trim()} ${echo.data}`);
    socket.onerror = reject;
});
