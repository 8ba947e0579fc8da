// Calls the REST API. The token stays in this tab and is never a cookie, so no other site can send it.

const KEY = "windlass-token";
const RESUME_PAUSE_MS = 1000;

export class Problem extends Error {
  /** @param {{code: string, detail: string}} body */
  constructor({ code, detail }) {
    super(detail);
    this.code = code;
  }
}

export const token = {
  get: () => sessionStorage.getItem(KEY),
  /** @param {string} text */
  set: (text) => sessionStorage.setItem(KEY, text),
  forget: () => sessionStorage.removeItem(KEY),
};

/** @type {(path: string, signal: AbortSignal, method?: string) => Promise<Response>} */
async function send(path, signal, method = "GET") {
  const headers = { Authorization: `Bearer ${encodeURIComponent(token.get())}` };
  const response = await fetch(`v1/${path}`, { method, headers, signal });
  if (response.ok) return response;
  const ofProxy = { code: "internal", detail: `the controller answers ${response.status}` };
  throw new Problem(await response.json().catch(() => ofProxy));
}

/** @type {(path: string, signal: AbortSignal, method?: string) => Promise<any>} */
export const call = async (path, signal, method) => (await send(path, signal, method)).json();

/** @type {(milliseconds: number) => Promise<void>} */
export const sleep = (milliseconds) => new Promise((wake) => setTimeout(wake, milliseconds));

/**
 * Yields an operation's events to the last, also across broken connections.
 * @type {(id: string, signal: AbortSignal) => AsyncGenerator<any>}
 */
export async function* events(id, signal) {
  for (let seen = 0; ; await sleep(RESUME_PAUSE_MS)) {
    try {
      const response = await send(`operations/${id}/events?from=${seen}`, signal);
      const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
      for (let rest = "", piece; !(piece = await reader.read()).done; ) {
        const lines = (rest + piece.value).split("\n");
        rest = lines.pop();
        for (const event of lines.filter(Boolean).map((line) => JSON.parse(line))) {
          seen += 1;
          yield event;
          if (!event.progress) return;
        }
      }
    } catch (error) {
      if (signal.aborted || (error instanceof Problem && !["internal", "busy"].includes(error.code))) throw error;
    }
  }
}
