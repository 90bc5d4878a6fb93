// Package browser drives headless Chromium over its DevTools pipe.
package browser

import (
	"bufio"
	"encoding/json"
	"errors"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/tests/internal/harness"
)

// Tab is the one page of a browser that ends with its test.
type Tab struct {
	t        testing.TB
	commands *os.File
	pipe     *os.File
	answers  *bufio.Reader
	session  string
	calls    int
	// Complaints holds the page's uncaught exceptions and breaches of its security policy.
	Complaints []string
}

type object = map[string]any

// Open starts a browser that can reach only the address's host, and loads the page there. It skips
// the test if there is no Chromium.
func Open(t testing.TB, address string) *Tab {
	t.Helper()
	return OpenWithToken(t, address, "")
}

// OpenWithToken is Open for a browser that shows a token with each request, as it does once its user has logged in.
func OpenWithToken(t testing.TB, address, token string) *Tab {
	t.Helper()
	if _, err := exec.LookPath("chromium"); err != nil {
		t.Skip("chromium is not installed")
	}
	host, _, _ := net.SplitHostPort(address)
	in, commands, err := os.Pipe()
	harness.Must(t, err)
	answers, out, err := os.Pipe()
	harness.Must(t, err)
	home, err := os.MkdirTemp("", "chromium-") // short, since it holds a socket
	harness.Must(t, err)
	cmd := exec.Command("chromium", "--headless", "--no-sandbox", "--disable-gpu", "--hide-scrollbars", "--disable-dev-shm-usage", "--remote-debugging-pipe",
		"--disable-background-networking", "--disable-component-update", "--no-proxy-server",
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE "+host, "--user-data-dir="+home, "about:blank")
	cmd.Env = append(os.Environ(), "HOME="+home, "TMPDIR="+home)
	cmd.ExtraFiles, cmd.SysProcAttr = []*os.File{in, out}, &syscall.SysProcAttr{Setpgid: true}
	harness.Must(t, errors.Join(cmd.Start(), in.Close(), out.Close()))
	t.Cleanup(func() {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
		_ = errors.Join(cmd.Wait(), commands.Close(), answers.Close(), os.RemoveAll(home))
	})

	tab := &Tab{t: t, commands: commands, pipe: answers, answers: bufio.NewReader(answers)}
	target := tab.call("Target.createTarget", object{"url": "about:blank"}).TargetID
	tab.session = tab.call("Target.attachToTarget", object{"targetId": target, "flatten": true}).SessionID
	tab.call("Runtime.enable", object{})
	tab.call("Log.enable", object{})
	if token != "" {
		tab.call("Network.enable", object{})
		tab.call("Network.setExtraHTTPHeaders", object{"headers": object{"Authorization": "Bearer " + token}})
	}
	tab.Resize(1040)
	tab.call("Page.navigate", object{"url": "http://" + address + "/"})
	return tab
}

// result has the fields of every answer that is used.
type result struct {
	TargetID, SessionID string
	Data                []byte
	Result              struct{ Value string }
}

func (tab *Tab) call(method string, params object) result {
	tab.t.Helper()
	tab.calls++
	command := object{"id": tab.calls, "method": method, "params": params}
	if tab.session != "" {
		command["sessionId"] = tab.session
	}
	text, _ := json.Marshal(command)
	_, err := tab.commands.Write(append(text, 0))
	harness.Must(tab.t, errors.Join(err, tab.pipe.SetReadDeadline(time.Now().Add(harness.Patience))))
	for {
		text, err := tab.answers.ReadBytes(0)
		harness.Must(tab.t, err)
		var answer struct {
			ID            int
			Method        string
			Params, Error json.RawMessage
			Result        result
		}
		harness.Must(tab.t, json.Unmarshal(text[:len(text)-1], &answer))
		switch {
		case answer.Error != nil:
			tab.t.Fatalf("%s: %s", method, answer.Error)
		case answer.ID == tab.calls:
			return answer.Result
		case answer.Method == "Runtime.exceptionThrown", answer.Method == "Log.entryAdded" && strings.Contains(string(answer.Params), `"source":"security"`):
			tab.Complaints = append(tab.Complaints, string(answer.Params))
		}
	}
}

// Eval returns a JavaScript expression's value as a string, which is empty if it throws.
func (tab *Tab) Eval(expression string) string {
	tab.t.Helper()
	return tab.call("Runtime.evaluate", object{"expression": "String(" + expression + ")"}).Result.Value
}

// Resize sets the window's width in pixels.
func (tab *Tab) Resize(width int) {
	tab.t.Helper()
	tab.call("Emulation.setDeviceMetricsOverride", object{"width": width, "height": 600, "deviceScaleFactor": 1, "mobile": false})
}

// Prefer sets the colour scheme to "light" or "dark".
func (tab *Tab) Prefer(scheme string) {
	tab.t.Helper()
	tab.call("Emulation.setEmulatedMedia", object{"features": []object{{"name": "prefers-color-scheme", "value": scheme}}})
}

// Screenshot returns a PNG of the whole page.
func (tab *Tab) Screenshot() []byte {
	tab.t.Helper()
	return tab.call("Page.captureScreenshot", object{"captureBeyondViewport": true}).Data
}
