package dashboard

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"nightgrid/internal/lab/chromium"
	"nightgrid/internal/lab/labtest"
)

// browser is a user at Chromium. Whatever it reports as an error of a page fails the test.
type browser struct {
	labtest.Room
	tab *chromium.Tab
}

type params = chromium.Params

func newBrowser(r labtest.Room, zone string) *browser {
	tab, err := chromium.Start(r.Classroom, zone)
	r.Must(err)
	r.T.Cleanup(tab.Close)
	tab.Warn = r.T.Log
	b := &browser{r, tab}
	b.look(desk, "light")
	return b
}

func (b *browser) do(method string, with params) {
	b.T.Helper()
	b.Must(b.tab.Do(method, with))
}

func eval[Value any](b *browser, script string) Value {
	b.T.Helper()
	value, err := chromium.Eval[Value](b.tab, script)
	b.Must(err)
	return value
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
			picture, err := chromium.Call[struct{ Data []byte }](b.tab, "Page.captureScreenshot", params{"clip": clip, "captureBeyondViewport": true})
			b.Must(err, os.MkdirAll(dir, 0o755), os.WriteFile(filepath.Join(dir, fmt.Sprintf("%s-%d.png", name, width)), picture.Data, 0o644))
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
