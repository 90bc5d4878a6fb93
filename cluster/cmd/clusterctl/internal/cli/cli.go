// Package cli is the clusterctl command line. Each file registers its own commands.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/tapedeck/tapedeck/cluster"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/credfile"
)

// app is one run of the program: its streams and the flags that every command takes.
type app struct {
	stdin          io.Reader
	stdout, stderr io.Writer

	cluster string
	timeout time.Duration
	json    bool

	credentials credentials
}

// The sections of the main help.
const (
	sectionRun     = "Running members:"
	sectionRecord  = "Recording and replaying:"
	sectionOperate = "Operating:"
)

type registration struct {
	parent string
	build  func(*app) *cobra.Command
}

var registered []registration

// register adds commands below the top-level command named parent, or at the top if that is empty.
func register(parent string, builders ...func(*app) *cobra.Command) {
	for _, build := range builders {
		registered = append(registered, registration{parent, build})
	}
}

// Main runs the process's command line and returns its exit code. The first SIGINT, SIGTERM or SIGHUP
// asks the command to finish, and a second SIGINT or SIGTERM ends the process.
func Main() int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		// A closing terminal sends it more than once, so it stays caught.
		var stopHangups context.CancelFunc
		ctx, stopHangups = signal.NotifyContext(ctx, syscall.SIGHUP)
		defer stopHangups()
	}
	context.AfterFunc(ctx, stop)
	// A closed pipe becomes an error from Write, so that commands still clean up.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	return run(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr)
}

func run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	a := &app{stdin: stdin, stdout: stdout, stderr: stderr}
	root := a.root()
	root.SetArgs(append([]string{}, args...)) // given nil, cobra would read os.Args
	began := false
	a.prepare(root, &began)
	cmd, err := root.ExecuteContextC(ctx)
	if err != nil && !began {
		err = usageError{err}
	}
	return a.exit(ctx, cmd, err)
}

func (a *app) root() *cobra.Command {
	root := &cobra.Command{
		Use:   "clusterctl",
		Short: "Record streams of messages on a replicated cluster, and play them back",
		Example: `  clusterctl local &
  echo hello | clusterctl record greetings
  clusterctl replay greetings`,
		Version:       cluster.Version,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetIn(a.stdin)
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)
	flags := root.PersistentFlags()
	flags.StringVar(&a.cluster, "cluster", credfile.FromEnvironment().Cluster,
		"any members, as `ADDR,...`; also TAPEDECK_CLUSTER")
	flags.DurationVar(&a.timeout, "timeout", 30*time.Second, "how long to wait without progress")
	flags.BoolVar(&a.json, "json", false, "report in JSON")
	a.credentials.bind(flags)
	for _, section := range []string{sectionRun, sectionRecord, sectionOperate} {
		root.AddGroup(&cobra.Group{ID: section, Title: section})
	}
	parents := map[string]*cobra.Command{"": root}
	children := map[string][]*cobra.Command{}
	for _, r := range registered {
		cmd := r.build(a)
		children[r.parent] = append(children[r.parent], cmd)
		if r.parent == "" {
			parents[cmd.Name()] = cmd
		}
	}
	for parent, commands := range children {
		parents[parent].AddCommand(commands...)
	}
	a.complete(root)
	root.InitDefaultCompletionCmd()
	return root
}

// prepare makes every command note that it has begun, since any error before that is one of usage,
// and makes a mere parent refuse to be run.
func (a *app) prepare(cmd *cobra.Command, began *bool) {
	var names []string
	for _, child := range cmd.Commands() {
		a.prepare(child, began)
		names = append(names, child.Name())
	}
	if action := cmd.RunE; action != nil {
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			if a.timeout <= 0 {
				return errors.New("--timeout must be more than zero")
			}
			*began = true
			return action(cmd, args)
		}
	} else if cmd.HasParent() {
		cmd.Args = cobra.NoArgs
		cmd.RunE = func(*cobra.Command, []string) error {
			return fmt.Errorf("%s needs one of %s", cmd.Name(), strings.Join(names, ", "))
		}
	}
}

// arguments accepts as many arguments as the command's Use line shows.
func arguments(cmd *cobra.Command, args []string) error {
	most := len(strings.Fields(cmd.Use)) - 1
	if least := most - strings.Count(cmd.Use, "["); len(args) < least || len(args) > most {
		return fmt.Errorf("expected \"%s %s\", but got %s",
			cmd.Parent().CommandPath(), cmd.Use, plural(len(args), "argument"))
	}
	return nil
}

type action func(cmd *cobra.Command, args []string) error

// connected makes an action out of one that needs a client.
func (a *app) connected(do func(ctx context.Context, c *client.Client, args []string) error) action {
	return func(cmd *cobra.Command, args []string) error {
		c, err := a.dial(credfile.SplitAddresses(a.cluster), client.Options{})
		if err != nil {
			return err
		}
		defer c.Close()
		return do(cmd.Context(), c, args)
	}
}

// dial returns a client with the command's timeout and credentials.
func (a *app) dial(addresses []string, options client.Options) (*client.Client, error) {
	options.Timeout = a.timeout
	options, err := a.credentials.addTo(options)
	if err != nil {
		return nil, err
	}
	c, err := client.New(addresses, options)
	if err != nil {
		return nil, usageError{err}
	}
	return c, nil
}

// abandonable runs work that may block on a standard stream, which nothing can interrupt. Once ctx
// ends, the work has a moment to return before it is left behind.
func abandonable(ctx context.Context, work func() error) error {
	const grace = 250 * time.Millisecond
	done := make(chan error, 1)
	go func() { done <- work() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
	}
	select {
	case err := <-done:
		return err
	case <-time.After(grace):
		return context.Cause(ctx)
	}
}

// input opens a last argument [FILE]. Without one, or for "-", it is standard input.
func (a *app) input(file []string) (_ io.Reader, release func(), err error) {
	if len(file) == 0 || file[0] == "-" {
		return a.stdin, func() {}, nil
	}
	if info, err := os.Stat(file[0]); err == nil && info.IsDir() {
		return nil, nil, fmt.Errorf("%s is a directory; name a file", file[0])
	}
	opened, err := os.Open(file[0])
	if err != nil {
		return nil, nil, err
	}
	return opened, func() { _ = opened.Close() }, nil
}
