package dashboard

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"nightgrid/internal/lab/labtest"
)

// browser is Chromium inside a classroom, driven through the pipes of its DevTools protocol.
// Whatever it reports as an error of a page fails the test.
type browser struct {
	labtest.Room
	to      *os.File
	from    *bufio.Reader
	session string
	calls   int
}

type params map[string]any

type message struct {
	ID      int             `json:"id,omitempty"`
	Session string          `json:"sessionId,omitempty"`
	Method  string          `json:"method,omitempty"`
	Params  json.RawMessage `json:"params,omitempty"`
	Result  json.RawMessage `json:"result,omitempty"`
	Error   json.RawMessage `json:"error,omitempty"`
}

func newBrowser(r labtest.Room, zone string) *browser {
	itsInput, to, err := os.Pipe()
	from, itsOutput, outputErr := os.Pipe()
	r.Must(err, outputErr)
	cmd := exec.Command("chromium", "--headless", "--no-sandbox", "--disable-gpu", "--no-first-run", "--hide-scrollbars", //nolint:noctx // the classroom ends it
		"--disable-background-networking", "--disable-component-update", "--remote-debugging-pipe", "--user-data-dir="+r.Path("chromium"), "about:blank")
	cmd.ExtraFiles, cmd.Env = []*os.File{itsInput, itsOutput}, append(os.Environ(), "TZ="+zone, "HOME="+r.Path("chromium"))
	process, err := r.StartLogged(cmd, r.Path("chromium.out"))
	r.Must(err, itsInput.Close(), itsOutput.Close())
	b := &browser{Room: r, to: to, from: bufio.NewReader(from)}
	r.T.Cleanup(func() {
		to.Close() // at which it ends
		process.Wait()
		from.Close()
	})
	target := call[struct{ TargetID string }](b, "Target.createTarget", params{"url": "about:blank"})
	b.session = call[struct{ SessionID string }](b, "Target.attachToTarget", params{"targetId": target.TargetID, "flatten": true}).SessionID
	for _, domain := range []string{"Page", "Runtime", "Log"} {
		b.do(domain+".enable", nil)
	}
	b.do("Emulation.setFocusEmulationEnabled", params{"enabled": true})
	b.look(desk, "light")
	return b
}

func (b *browser) send(method string, with params) (id int) {
	b.calls++
	arguments, err := json.Marshal(with)
	if with == nil {
		arguments = nil
	}
	encoded, encodeErr := json.Marshal(message{ID: b.calls, Session: b.session, Method: method, Params: arguments})
	_, writeErr := b.to.Write(append(encoded, 0))
	b.Must(err, encodeErr, writeErr)
	return b.calls
}

func call[Result any](b *browser, method string, with params) (result Result) {
	b.T.Helper()
	for id := b.send(method, with); ; {
		encoded, err := b.from.ReadBytes(0)
		b.Must(err)
		var m message
		b.Must(json.Unmarshal(encoded[:len(encoded)-1], &m))
		switch details := string(m.Params); {
		case m.ID == id && m.Error != nil:
			b.T.Fatalf("%s: %s", method, m.Error)
		case m.ID == id:
			b.Must(json.Unmarshal(m.Result, &result))
			return result
		case m.Method == "Log.entryAdded" && strings.Contains(details, "net::"):
			b.T.Log(details) // a script that did not load leaves a blank page
		case m.Method == "Page.javascriptDialogOpening" && strings.Contains(details, `"type":"confirm"`):
			b.send("Page.handleJavaScriptDialog", params{"accept": true})
		case m.Method == "Page.javascriptDialogOpening", m.Method == "Runtime.exceptionThrown",
			m.Method == "Log.entryAdded" && strings.Contains(details, `"level":"error"`) && !strings.Contains(details, `"source":"network"`):
			b.T.Fatalf("%s: %s", m.Method, details)
		}
	}
}

func (b *browser) do(method string, with params) {
	b.T.Helper()
	call[struct{}](b, method, with)
}

func eval[Value any](b *browser, script string) Value {
	b.T.Helper()
	answer := call[struct {
		Result           struct{ Value Value }
		ExceptionDetails json.RawMessage
	}](b, "Runtime.evaluate", params{"expression": script, "returnByValue": true, "awaitPromise": true})
	if answer.ExceptionDetails != nil {
		b.T.Fatalf("%s: %s", script, answer.ExceptionDetails)
	}
	return answer.Result.Value
}

func (b *browser) open(address string) { b.do("Page.navigate", params{"url": address}) }

func (b *browser) visit(page string) { eval[string](b, fmt.Sprintf("location.hash = %q", "#/"+page)) }

func (b *browser) text() string { return eval[string](b, "document.body?.innerText ?? ''") }

func (b *browser) until(condition string) {
	b.T.Helper()
	for ctx := b.Context(); !eval[bool](b, "!!("+condition+")"); time.Sleep(10 * time.Millisecond) {
		if ctx.Err() != nil {
			b.T.Fatalf("gave up waiting for %s; the page says:\n%s", condition, b.text())
		}
	}
}

func (b *browser) sees(texts ...string) {
	b.T.Helper()
	for _, text := range texts {
		b.until(fmt.Sprintf("document.body?.innerText.includes(%q)", text))
	}
}

// click uses the mouse on the first control whose text starts so.
func (b *browser) click(text string) {
	b.T.Helper()
	control := fmt.Sprintf("[...document.querySelectorAll('a, button, summary')].find(e => e.innerText.startsWith(%q))", text)
	b.until(control + " && !document.querySelector('[aria-busy]')")
	at := eval[struct{ X, Y float64 }](b, "{ const e = "+control+"; e.scrollIntoView({block: 'center'}); const r = e.getBoundingClientRect(); ({x: r.x + r.width / 2, y: r.y + r.height / 2}) }")
	for _, kind := range []string{"mousePressed", "mouseReleased"} {
		b.do("Input.dispatchMouseEvent", params{"type": kind, "x": at.X, "y": at.Y, "button": "left", "clickCount": 1})
	}
}

func (b *browser) fill(name, text string) {
	b.T.Helper()
	b.until(fmt.Sprintf("document.querySelector('[name=%s]')", name))
	eval[bool](b, fmt.Sprintf("{ const e = document.querySelector('[name=%s]'); e.focus(); e.select(); true }", name))
	b.do("Input.insertText", params{"text": text})
}

func (b *browser) press(key string) {
	event := params{"type": "keyDown", "key": key, "windowsVirtualKeyCode": map[string]int{"Tab": 9, "Enter": 13, "ArrowRight": 39, "ArrowDown": 40}[key]}
	if key == "Enter" {
		event["text"] = "\r"
	}
	b.do("Input.dispatchKeyEvent", event)
	event["type"] = "keyUp"
	b.do("Input.dispatchKeyEvent", event)
}

// tabTo presses Tab until an element has the focus.
func (b *browser) tabTo(selector string) {
	b.T.Helper()
	for presses := 0; !eval[bool](b, fmt.Sprintf("document.activeElement.matches(%q)", selector)); presses++ {
		if b.press("Tab"); presses > 30 {
			b.T.Fatalf("the Tab key does not reach %s", selector)
		}
	}
}

// The widths of screens.
const desk, phone = 1200, 375

func (b *browser) look(width int, scheme string) {
	b.do("Emulation.setDeviceMetricsOverride", params{"width": width, "height": 700, "deviceScaleFactor": 1, "mobile": false})
	b.do("Emulation.setEmulatedMedia", params{"features": []params{{"name": "prefers-color-scheme", "value": scheme}}})
}

// inspect checks that a page fits a phone and a desk and has a name on each control, and keeps its pictures.
func (b *browser) inspect(name string) {
	b.T.Helper()
	for _, width := range []int{phone, desk} {
		b.look(width, map[int]string{phone: "dark", desk: "light"}[width])
		if has := eval[int](b, "document.documentElement.scrollWidth"); has > width {
			b.T.Errorf("%s is %d pixels wide on a screen of %d", name, has, width)
		}
		if dir := *pictures; dir != "" {
			clip := params{"x": 0, "y": 0, "width": width, "height": min(1800, eval[int](b, "document.body.scrollHeight")), "scale": 1}
			picture := call[struct{ Data []byte }](b, "Page.captureScreenshot", params{"clip": clip, "captureBeyondViewport": true})
			b.Must(os.MkdirAll(dir, 0o755), os.WriteFile(filepath.Join(dir, fmt.Sprintf("%s-%d.png", name, width)), picture.Data, 0o644))
		}
	}
	const nameless = "[...document.querySelectorAll('a, button, input, select, textarea')].filter(e => !e.ariaLabel && !e.labels?.length && !e.textContent).map(e => e.outerHTML).join()"
	if controls := eval[string](b, nameless); controls != "" {
		b.T.Errorf("on %s, these have no name: %s", name, controls)
	}
	for _, leak := range []string{"undefined", "NaN", "[object", "Invalid Date"} {
		if strings.Contains(b.text(), leak) {
			b.T.Errorf("%s says %s:\n%s", name, leak, b.text())
		}
	}
}

// passWarning accepts the head's own certificate, as a school without another must.
func (b *browser) passWarning() {
	b.click("Advanced")
	b.click("Proceed to")
}
