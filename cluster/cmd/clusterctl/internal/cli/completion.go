package cli

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/tapedeck/tapedeck/cluster/client"
)

// completionLimit keeps a shell from hanging on a cluster that does not answer.
const completionLimit = 2 * time.Second

// completable is a channel that reaches a command line as itself: no shell expands it, and it is taken
// for neither a flag nor an id. Any other is offered by its id.
var completable = regexp.MustCompile(`^[\pL_./][\pL\pN_./-]*$`)

// complete teaches the shell each command's arguments, from the words of its Use line, and its flags' values.
func (a *app) complete(cmd *cobra.Command) {
	for _, child := range cmd.Commands() {
		a.complete(child)
	}
	members := a.asking(memberNames)
	for flag, values := range map[string]cobra.CompletionFunc{
		"format":           choices("lines", "length-prefixed", "ndjson"),
		"sync":             choices("0\tpage cache", "1\tfdatasync", "2\tfsync"),
		"role":             choices("read", "write", "admin"),
		"fault":            choices(faultNames()...),
		"log-level":        choices("debug", "info", "warn", "error"),
		"on-possible-loss": choices("block", "continue"),
		"channel":          a.asking(channels),
		"member":           members,
	} {
		_ = cmd.RegisterFlagCompletionFunc(flag, values) // most commands lack the flag
	}
	if cmd.HasSubCommands() || cmd.ValidArgsFunction != nil {
		return
	}
	recordings := a.asking(recordingNames)
	byWord := map[string]cobra.CompletionFunc{
		"REC": recordings, "SRC": recordings, "DST": recordings, "CHANNEL": a.asking(channels),
		"FILE": cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault),
		"DIR":  cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs),
	}
	switch cmd.Parent().Name() {
	case "member", "leader":
		byWord["NAME"], byWord["OLD"], byWord["NEW"] = members, members, members
	}
	if cmd.Flags().Lookup("data") != nil || cmd.Flags().Lookup("source") != nil {
		delete(byWord, "REC") // it is not one of this cluster's
	}
	cmd.ValidArgsFunction = func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		if words := strings.Fields(cmd.Use)[1:]; len(args) < len(words) {
			if values := byWord[strings.Trim(words[len(args)], "[].")]; values != nil {
				return values(cmd, args, typed)
			}
		}
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
}

func choices(values ...string) cobra.CompletionFunc {
	return cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp)
}

// asking offers what the cluster's status holds, or nothing if that cannot be had.
func (a *app) asking(pick func(client.Status) []string) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, _ string) (values []string, _ cobra.ShellCompDirective) {
		_ = a.connected(func(ctx context.Context, c *client.Client, _ []string) error {
			ctx, cancel := context.WithTimeout(ctx, completionLimit)
			defer cancel()
			status, err := c.Status(ctx)
			values = pick(status)
			return err
		})(cmd, nil)
		return values, cobra.ShellCompDirectiveNoFileComp
	}
}

func memberNames(status client.Status) (names []string) {
	for _, m := range status.Members {
		names = append(names, escape(m.Name))
	}
	return names
}

func channels(status client.Status) (names []string) {
	for _, r := range status.Recordings {
		if completable.MatchString(r.Channel) {
			names = append(names, r.Channel)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func recordingNames(status client.Status) []string {
	names := channels(status)
	for _, r := range status.Recordings {
		about := string(r.State)
		if completable.MatchString(r.Channel) {
			about = r.Channel + ", " + about
		}
		names = append(names, fmt.Sprintf("%d\t%s", r.ID, about))
	}
	return names
}
