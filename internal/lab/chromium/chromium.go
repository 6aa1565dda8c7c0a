// Package chromium drives a headless browser inside a classroom, through the pipes of its DevTools protocol.
package chromium

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"nightgrid/internal/lab"
)

// Tab is a browser with one page. Whatever it reports as an error of that page fails the call that is under way.
type Tab struct {
	// Warn is told of the network's errors, since a script that did not load leaves a blank page.
	Warn     func(...any)
	process  *lab.Process
	to, from *os.File
	messages *bufio.Reader
	session  string
	calls    int
}

// Params are a call's arguments.
type Params map[string]any

type message struct {
	ID      int             `json:"id,omitempty"`
	Session string          `json:"sessionId,omitempty"`
	Method  string          `json:"method,omitempty"`
	Params  json.RawMessage `json:"params,omitempty"`
	Result  json.RawMessage `json:"result,omitempty"`
	Error   json.RawMessage `json:"error,omitempty"`
}

// Start opens a blank page in a time zone. The caller closes it.
func Start(room *lab.Classroom, zone string, options ...string) (*Tab, error) {
	itsInput, to, err := os.Pipe()
	from, itsOutput, outputErr := os.Pipe()
	if err := errors.Join(err, outputErr); err != nil {
		return nil, err
	}
	cmd := exec.Command("chromium", append(options, "--headless", "--no-sandbox", "--disable-gpu", "--no-first-run", "--hide-scrollbars", //nolint:noctx // the classroom ends it
		"--disable-background-networking", "--disable-component-update", "--remote-debugging-pipe", "--user-data-dir="+room.Path("chromium"), "about:blank")...)
	cmd.ExtraFiles, cmd.Env = []*os.File{itsInput, itsOutput}, append(os.Environ(), "TZ="+zone, "HOME="+room.Path("chromium"))
	process, err := room.StartLogged(cmd, room.Path("chromium.out"))
	if err := errors.Join(err, itsInput.Close(), itsOutput.Close()); err != nil {
		return nil, err
	}
	t := &Tab{Warn: func(...any) {}, process: process, to: to, from: from, messages: bufio.NewReader(from)}
	return t, t.attach()
}

func (t *Tab) attach() error {
	target, err := Call[struct{ TargetID string }](t, "Target.createTarget", Params{"url": "about:blank"})
	attached, attachErr := Call[struct{ SessionID string }](t, "Target.attachToTarget", Params{"targetId": target.TargetID, "flatten": true})
	t.session = attached.SessionID
	return errors.Join(err, attachErr, t.Do("Page.enable", nil), t.Do("Runtime.enable", nil), t.Do("Log.enable", nil),
		t.Do("Emulation.setFocusEmulationEnabled", Params{"enabled": true}))
}

// Close returns once the browser has ended.
func (t *Tab) Close() {
	t.to.Close()
	t.process.Wait()
	t.from.Close()
}

func (t *Tab) send(method string, with Params) (id int, err error) {
	t.calls++
	arguments, err := json.Marshal(with)
	if with == nil {
		arguments = nil
	}
	encoded, encodeErr := json.Marshal(message{ID: t.calls, Session: t.session, Method: method, Params: arguments})
	_, writeErr := t.to.Write(append(encoded, 0))
	return t.calls, errors.Join(err, encodeErr, writeErr)
}

// Call waits for a method's result, and meanwhile says yes to a page that asks for confirmation.
func Call[Result any](t *Tab, method string, with Params) (result Result, _ error) {
	id, err := t.send(method, with)
	for err == nil {
		var m message
		if m, err = t.receive(); err != nil {
			break
		}
		switch details := string(m.Params); {
		case m.ID == id && m.Error != nil:
			err = errors.New(string(m.Error))
		case m.ID == id:
			err := json.Unmarshal(m.Result, &result)
			return result, err
		case m.Method == "Log.entryAdded" && strings.Contains(details, "net::"):
			t.Warn(details)
		case m.Method == "Page.javascriptDialogOpening" && strings.Contains(details, `"type":"confirm"`):
			_, err = t.send("Page.handleJavaScriptDialog", Params{"accept": true})
		case m.Method == "Page.javascriptDialogOpening", m.Method == "Runtime.exceptionThrown",
			m.Method == "Log.entryAdded" && strings.Contains(details, `"level":"error"`) && !strings.Contains(details, `"source":"network"`):
			err = fmt.Errorf("%s: %s", m.Method, details)
		}
	}
	return result, fmt.Errorf("%s: %w", method, err)
}

func (t *Tab) receive() (m message, err error) {
	encoded, err := t.messages.ReadBytes(0)
	if err == nil {
		err = json.Unmarshal(encoded[:len(encoded)-1], &m)
	}
	return m, err
}

// Do is Call for a method with no result.
func (t *Tab) Do(method string, with Params) error {
	_, err := Call[struct{}](t, method, with)
	return err
}

// Eval gives a script's value, or what its promise comes to.
func Eval[Value any](t *Tab, script string) (Value, error) {
	answer, err := Call[struct {
		Result           struct{ Value Value }
		ExceptionDetails json.RawMessage
	}](t, "Runtime.evaluate", Params{"expression": script, "returnByValue": true, "awaitPromise": true})
	if answer.ExceptionDetails != nil {
		err = fmt.Errorf("%s: %s", script, answer.ExceptionDetails)
	}
	return answer.Result.Value, err
}
