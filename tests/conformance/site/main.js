// The import is dynamic, so that the build has a second hashed file.
import("./route.js").then(({ title }) => {
    document.querySelector("h1").textContent = title(location.pathname);
});
