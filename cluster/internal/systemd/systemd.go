// Package systemd tells a service manager how a member is doing.
package systemd

import (
	"context"
	"errors"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/rs/zerolog"

	"github.com/tapedeck/tapedeck/archive/grid"
)

const lookEvery = 250 * time.Millisecond

// State is how a member is doing.
type State struct {
	// Started ends "systemctl start", and Alive keeps the watchdog quiet.
	Started, Alive bool
	// Status is one line for "systemctl status".
	Status string
}

// ErrStartingOver, as the cause of the end of Report's context, means that the process goes on.
var ErrStartingOver = errors.New("the member is starting over")

type serviceKey struct{}

// AsService marks a member as the whole of its process. Only such a one sends notices: a program that
// embeds a member speaks for itself.
func AsService(ctx context.Context) context.Context {
	return context.WithValue(ctx, serviceKey{}, true)
}

// Report sends notices to NOTIFY_SOCKET, if there is one, until ctx ends.
func Report(ctx context.Context, log zerolog.Logger, look func(context.Context) State) {
	if ctx.Value(serviceKey{}) == nil {
		return
	}
	log = log.Sample(&zerolog.BurstSampler{Burst: 1, Period: time.Minute})
	notify := func(notice string) bool {
		sent, err := daemon.SdNotify(false, notice)
		if err != nil {
			log.Warn().Err(err).Msg("cannot notify systemd")
		}
		return sent || err != nil
	}
	if !notify("STATUS=starting") {
		return
	}
	defer func() {
		if !errors.Is(context.Cause(ctx), ErrStartingOver) {
			notify(daemon.SdNotifyStopping + "\nSTATUS=stopping")
		}
	}()
	for told := false; ; {
		state := look(ctx)
		notice := "STATUS=" + state.Status
		if state.Started && !told {
			notice, told = notice+"\n"+daemon.SdNotifyReady, true
		}
		if state.Alive {
			notice += "\n" + daemon.SdNotifyWatchdog
		}
		notify(notice)
		select {
		case <-ctx.Done():
			return
		case <-time.After(grid.Until(lookEvery)):
		}
	}
}
