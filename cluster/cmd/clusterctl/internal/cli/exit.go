package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/tapedeck/tapedeck/cluster"
	"github.com/tapedeck/tapedeck/cluster/client"
)

// exitCode, as an error, ends a command that has already said all there is to say.
type exitCode int

const (
	exitFailed exitCode = 1
	exitUsage  exitCode = 2
	// These two end a member that must not be started again.
	exitRemoved exitCode = 78
	exitCopy    exitCode = 79
	// These two are what a shell reports for a process that the signal ended.
	exitInterrupted = 128 + exitCode(syscall.SIGINT)
	exitClosedPipe  = 128 + exitCode(syscall.SIGPIPE)
)

func (c exitCode) Error() string { return fmt.Sprintf("exit code %d", int(c)) }

// usageError is a mistake in the command line.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// outputFailed turns a closed standard output into a quiet exit. A broken socket gives the same
// errno, so only an error from writing the output may be passed here.
func outputFailed(err error) error {
	if errors.Is(err, syscall.EPIPE) {
		return exitClosedPipe
	}
	return err
}

// exit prints a command's error as one line, and chooses the exit code.
func (a *app) exit(ctx context.Context, cmd *cobra.Command, err error) int {
	if err == nil {
		return 0
	}
	if code, quiet := errors.AsType[exitCode](err); quiet {
		return int(code)
	}
	write, ok := errors.AsType[*fs.PathError](err)
	if ok && write.Path == os.Stdout.Name() && errors.Is(write, syscall.EPIPE) {
		return int(exitClosedPipe) // from what cobra prints itself
	}
	code := exitFailed
	message := strings.ReplaceAll(err.Error(), "\n", "; ")
	if _, usage := errors.AsType[usageError](err); usage {
		code = exitUsage
		message = fmt.Sprintf("%s (see \"%s --help\")",
			strings.Join(strings.Fields(err.Error()), " "), cmd.CommandPath())
	} else if ctx.Err() != nil && errors.Is(err, context.Cause(ctx)) && !errors.Is(err, client.ErrOutcomeUnknown) {
		code, message = exitInterrupted, "interrupted"
	} else if errors.Is(err, cluster.ErrRemoved) {
		code = exitRemoved
	} else if errors.Is(err, cluster.ErrCopy) {
		code = exitCopy
	}
	if cmd.Name() == "status" {
		code = exitUnknown // its lower codes all describe the cluster
	}
	a.notef("clusterctl: %s", message)
	return int(code)
}
