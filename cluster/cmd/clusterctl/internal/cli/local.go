package cli

import (
	"context"
	"errors"
	"net/netip"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/cmd/clusterctl/internal/scratch"
	"github.com/tapedeck/tapedeck/cluster/internal/credfile"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
)

func init() { register("", localCommand) }

// localAeron has each member's control address. The first is the one that Aeron's own samples use.
var localAeron = []string{"127.0.0.1:8010", "127.0.0.1:8020", "127.0.0.1:8030"}

func localCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "local", GroupID: sectionRun, Args: arguments,
		Short: "Run three members on loopback, until interrupted",
		Long: `Run three members, each a process of its own, at 127.0.0.1:7101 to 7103. That is where the other
commands look by default. Without --data, all that is recorded is deleted at the end.`,
		Example: "  clusterctl local\n  clusterctl local --data ./tapedeck-data\n  clusterctl local --aeron",
	}
	dir := cmd.Flags().String("data", "", "keep data and logs in `DIR`, and carry on from what is there")
	insecure := cmd.Flags().Bool("insecure", false, "serve every user of this host, not only your own and root")
	aeron := cmd.Flags().Bool("aeron", false, "also serve Aeron Archive clients, and print the channels to give them")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		config := scratch.Config{Dir: *dir, Addresses: credfile.SplitAddresses(credfile.LocalCluster)}
		if *aeron {
			config.AeronAddresses = localAeron
		}
		switch {
		case *insecure:
			config.Flags = []string{"--insecure"}
		case runtime.GOOS != "linux":
			return usagef("only Linux tells a member which user is calling, so here every user of this host " +
				"could read and delete its recordings; accept that with --insecure")
		}
		return a.local(cmd.Context(), config)
	}
	return cmd
}

func (a *app) local(ctx context.Context, config scratch.Config) (err error) {
	config.Executable, err = os.Executable()
	if err != nil {
		return err
	}
	members, err := scratch.Start(config)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, members.Close()) }()
	// Waiting for health would keep a blocked cluster from ever being recovered.
	status, err := members.Await(ctx, a.timeout, func(status client.Status) bool {
		return scratch.Healthy(status) || slices.ContainsFunc(status.Recordings, func(r client.Recording) bool {
			return r.State == client.RecordingBlocked
		})
	})
	running := members.Members()
	if ctx.Err() != nil {
		return nil
	} else if err != nil && slices.ContainsFunc(running, func(m *scratch.Member) bool { return !m.Running() }) {
		return err
	}
	for _, m := range running {
		a.notef("%s  %s  pid %d  log %s", m.Name, m.Address, m.PID(), m.LogFile)
	}
	if config.AeronAddresses != nil {
		a.noteAeronChannels(config.AeronAddresses)
	}
	if config.Dir == "" {
		a.notef("The data is deleted at the end; --data DIR keeps it.")
	}
	if scratch.Healthy(status) {
		a.notef("Ready. Try: echo hello | clusterctl record greetings && clusterctl replay greetings")
	} else {
		a.notef("Running, but not healthy; \"clusterctl status\" says why.")
	}
	for wait.Sleep(ctx, 100*time.Millisecond) {
		running = slices.DeleteFunc(running, func(m *scratch.Member) bool {
			ended := m.Crashed()
			if ended != nil {
				a.notef("%v; to restart it: %s", ended, shellLine(m.Command))
			}
			return ended != nil
		})
	}
	return nil
}

// noteAeronChannels gives channels with which a recording loses nothing when a member dies.
func (a *app) noteAeronChannels(members []string) {
	const publisher = "aeron:udp?control=127.0.0.1:9000|control-mode=dynamic"
	first := netip.MustParseAddrPort(members[0])
	a.notef("Aeron channels:")
	a.notef("  control request   aeron:udp?endpoint=%s  (or %s)", first, strings.Join(members[1:], ", "))
	a.notef("  control response  aeron:udp?endpoint=127.0.0.1:0")
	a.notef("  publication       %s|fc=tagged,g:7/1|linger=30s", publisher)
	a.notef("  startRecording    %s|gtag=7", publisher)
	a.notef("  replay            aeron:udp?endpoint=127.0.0.1:0")
	a.notef("  recording events  aeron:udp?control=%s:%d|control-mode=dynamic", first.Addr(), first.Port()+1)
}

var plainWord = regexp.MustCompile(`^[\w./:,=-]+$`)

func shellLine(words []string) string {
	quoted := slices.Clone(words)
	for i, word := range words {
		if !plainWord.MatchString(word) {
			quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(quoted, " ")
}
