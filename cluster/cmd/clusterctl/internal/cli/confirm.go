package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
)

// confirmation guards a command that destroys data.
type confirmation struct {
	app *app
	yes bool
}

func (a *app) confirmation(cmd *cobra.Command) *confirmation {
	c := &confirmation{app: a}
	cmd.Flags().BoolVarP(&c.yes, "yes", "y", false, "do not ask; needed without a terminal")
	return c
}

// ask returns nil if the user agrees to what the words describe, such as "delete recording 3".
func (c *confirmation) ask(ctx context.Context, format string, args ...any) error {
	if c.yes {
		return nil
	}
	deed := fmt.Sprintf(format, args...)
	if !isTerminal(c.app.stdin) {
		return fmt.Errorf("this would %s, and there is no terminal to ask on; add --yes to go ahead", deed)
	}
	fmt.Fprintf(c.app.stderr, "This will %s. Go ahead? [y/N] ", escape(deed))
	return abandonable(ctx, func() error {
		answer, err := bufio.NewReader(c.app.stdin).ReadString('\n')
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		answer = strings.ToLower(strings.TrimSpace(answer))
		if answer != "y" && answer != "yes" {
			return errors.New("nothing was changed")
		}
		return nil
	})
}
