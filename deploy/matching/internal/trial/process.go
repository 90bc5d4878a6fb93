package trial

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/tapedeck/tapedeck/deploy/matching/internal/market"
)

// process is a member, an engine, a gateway or the drop copy.
type process struct {
	name   string
	cmd    *exec.Cmd
	log    string
	exited chan struct{}
	again  func() (*process, error) // starts another like it
	// killed also marks one that is expected to fail.
	killed, frozen bool

	mu      sync.Mutex
	partial []byte
	events  []market.Event
}

func (t *trial) spawn(name, program string, variables []string, args ...string) (*process, error) {
	p := &process{
		name: name, cmd: exec.Command(program, append(args, "--tethered")...), exited: make(chan struct{}),
		log: filepath.Join(t.dir, fmt.Sprintf("%d-%s.log", len(t.processes), name)),
	}
	p.again = func() (*process, error) { return t.spawn(name, program, variables, args...) }
	log, err := os.Create(p.log)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	p.cmd.Stdout, p.cmd.Stderr = p, log
	// Settings meant for a real member on this host must not reach these.
	p.cmd.Env = slices.DeleteFunc(os.Environ(), func(variable string) bool { return strings.HasPrefix(variable, "TAPEDECK_") })
	p.cmd.Env = append(p.cmd.Env, variables...)
	// In its own group it misses the terminal's Ctrl-C. However the trial dies, the pipe closes and ends it.
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if _, err := p.cmd.StdinPipe(); err != nil {
		return nil, err
	}
	if err := p.cmd.Start(); err != nil {
		return nil, fmt.Errorf("starting %s: %w", name, err)
	}
	go func() {
		_ = p.cmd.Wait() // the outcome is in ProcessState
		close(p.exited)
	}()
	t.processes = append(t.processes, p)
	return p, nil
}

// Write takes in the process's events.
func (p *process) Write(output []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.partial = append(p.partial, output...)
	for {
		line, rest, whole := bytes.Cut(p.partial, []byte{'\n'})
		if !whole {
			return len(output), nil
		}
		var event market.Event
		if p.partial = rest; json.Unmarshal(line, &event) == nil {
			p.events = append(p.events, event)
		}
	}
}

// last returns the latest event of any of those kinds, or the zero event.
func (p *process) last(kinds ...market.What) market.Event {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, event := range slices.Backward(p.events) {
		if slices.Contains(kinds, event.What) {
			return event
		}
	}
	return market.Event{}
}

func (p *process) said(what market.What) bool { return p.last(what).What == what }

func (p *process) active() bool {
	return p.last(market.Active, market.Standby, market.Lost).What == market.Active
}

// signal does nothing to a process that has ended, which the next wait reports.
func (p *process) signal(signal syscall.Signal) { _ = p.cmd.Process.Signal(signal) }

func (p *process) freeze() {
	p.frozen = true
	p.signal(syscall.SIGSTOP)
}

func (p *process) thaw() {
	p.frozen = false
	p.signal(syscall.SIGCONT)
}

func (p *process) kill() {
	p.killed = true
	p.signal(syscall.SIGKILL)
	<-p.exited
}

// failure says why the process has failed unasked, if it has.
func (p *process) failure() error {
	select {
	case <-p.exited:
	default:
		return nil
	}
	if p.killed || p.cmd.ProcessState.Success() {
		return nil
	}
	const tail = 2000
	log, _ := os.ReadFile(p.log)
	return fmt.Errorf("%s has ended (%v):\n%s", p.name, p.cmd.ProcessState, log[max(len(log)-tail, 0):])
}

// freeAddress adds an address, which stays the trial's even while its member is down.
func (t *trial) freeAddress() (string, error) {
	address, err := t.ports.Reserve()
	if err != nil {
		return "", err
	}
	t.addresses = append(t.addresses, address)
	return address, nil
}
