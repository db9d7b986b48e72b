// The token lives in this origin's storage. A cookie would go to every port of the host.

export const session = { person: null };
export const manages = () => session.person?.role === "manage";

const authorization = () => `Bearer ${localStorage.token ?? ""}`;
const UNREACHABLE = "The service cannot be reached. Check that it is running, and try again.";

function address(path, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value || value === 0);
  return `api/v1/${path}?${new URLSearchParams(given)}`;
}

function failure(status, body) {
  if (status === 401) dispatchEvent(new Event("signedout"));
  return Object.assign(new Error(body?.detail ?? `The service answered with ${status}.`), { status, body });
}

export async function request(method, path, { query, body } = {}) {
  const headers = { authorization: authorization(), "content-type": "application/json" };
  const response = await fetch(address(path, query), { method, headers, body: body && JSON.stringify(body) }).catch(() => {
    throw new Error(UNREACHABLE);
  });
  if (!response.ok) throw failure(response.status, await response.json().catch(() => null));
  return response;
}

export const get = async (path, query) => (await request("GET", path, { query })).json();

export async function send(method, path, body) {
  const response = await request(method, path, { body });
  return response.status === 204 ? null : response.json();
}

// Unlike fetch, XMLHttpRequest tells how far an upload has come.
export function upload(path, query, files, onProgress = () => {}) {
  const body = new FormData();
  for (const { file, name } of files) body.append("files", file, name);
  return new Promise((resolve, reject) => {
    const sending = new XMLHttpRequest();
    sending.open("POST", address(path, query));
    sending.setRequestHeader("authorization", authorization());
    sending.responseType = "json";
    sending.upload.onprogress = (event) => onProgress(event.loaded / event.total);
    sending.onerror = () => reject(new Error(UNREACHABLE));
    sending.onload = () => (sending.status < 300 ? resolve(sending.response) : reject(failure(sending.status, sending.response)));
    sending.send(body);
  });
}

export async function save(path, name) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(await (await request("GET", path)).blob());
  link.download = name;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
