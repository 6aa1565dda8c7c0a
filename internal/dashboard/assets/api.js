// Calls to the head. The token goes in a header, so no other site can cause a call that is signed in.

export const session = {token: '', notice: ''};

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

// path escapes what is put into it.
export const path = (parts, ...values) => String.raw({raw: parts}, ...values.map(value => encodeURIComponent(value ?? '')));

export async function request(method, to, body, signal = AbortSignal.timeout(15000)) {
  const response = await fetch(`/v1${to}`, {
    method, signal, body: JSON.stringify(body), headers: {Authorization: `Bearer ${session.token}`},
  }).catch(() => {
    throw new Refusal(503, 'the head does not answer; check that it runs, and that this device is on its network');
  });
  if (!response.ok) {
    throw new Refusal(response.status, (await response.json().catch(() => ({}))).error ?? `the head answered ${response.status}`);
  }
  session.notice = response.headers.get('Notice') ?? '';
  return response;
}

export const get = async to => (await request('GET', to)).json();

// post asks again while the heads choose a leader. Every action can be repeated safely.
export async function post(to, body = {}) {
  for (const end = Date.now() + 12000; ; await new Promise(go => setTimeout(go, 300))) {
    try {
      return await (await request('POST', to, body)).json();
    } catch (refusal) {
      if (refusal.status !== 503 || Date.now() > end) throw refusal;
    }
  }
}
