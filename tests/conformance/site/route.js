export const title = (path) => `Order ${path.split("/").pop()}`;
