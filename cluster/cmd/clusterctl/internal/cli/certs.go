package cli

import (
	"cmp"
	"context"
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/access"
)

const caDays, certificateDays, maxDays = 3650, 365, 36500

func init() {
	register("", func(*app) *cobra.Command {
		return &cobra.Command{
			Use: "certs", GroupID: sectionRun, Short: "Make a CA, certificates and tokens",
			Long: "Make a CA, certificates and tokens in a folder. Only revoke contacts a cluster.",
			Example: `  clusterctl certs init
  clusterctl certs member n1 10.0.0.1
  clusterctl certs client ops --role admin
  clusterctl certs token prometheus --role read`,
		}
	})
	register("certs", certsInitCommand, certsMemberCommand, certsClientCommand, certsRenewCommand, certsListCommand,
		certsTokenCommand, certsRevokeCommand)
}

func folderFlag(cmd *cobra.Command) *access.Folder {
	return (*access.Folder)(cmd.Flags().String("dir", "certs", "the `DIR` of the CA and of what it issues"))
}

// rightsFlags returns what makes a caller with the rights that the flags give.
func rightsFlags(cmd *cobra.Command) func(name string) (access.Caller, error) {
	written := cmd.Flags().String("role", "", "the `ROLE`: read, write or admin")
	// An array, so that a second --channels adds to the first.
	channels := cmd.Flags().StringArray("channels", nil,
		"give the role only on these `CHANNEL,...`; * is any text, and read:CHANNEL gives one another role")
	return func(name string) (access.Caller, error) {
		scoped := len(*channels) > 0
		role, err := access.ParseRole(*written)
		eachHasItsRole := scoped && *written == ""
		if err != nil && !eachHasItsRole {
			return access.Caller{}, usagef("--role: %w", err)
		}
		if !scoped {
			return access.Caller{Name: name, Role: role}, nil
		}
		grants, err := access.ParseGrants(strings.Join(*channels, ","), role)
		if errors.Is(err, access.ErrNoRole) {
			return access.Caller{}, usagef("--channels: a channel has no role; add --role read, write or admin")
		} else if err != nil {
			return access.Caller{}, usagef("--channels: %w", err)
		}
		return grants.Holder(name), nil
	}
}

// issuing completes a command that writes certificates, and reports them.
func (a *app) issuing(
	cmd *cobra.Command, defaultDays int, issue func(access.Folder, []string, time.Time) ([]access.Issued, error),
) *cobra.Command {
	folder := folderFlag(cmd)
	days := cmd.Flags().Int("days", defaultDays, "how long it is valid")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		if *days < 1 || *days > maxDays {
			return usagef("--days must be from 1 to %d", maxDays)
		}
		issued, err := issue(*folder, args, time.Now().AddDate(0, 0, *days))
		if err != nil {
			return err
		}
		return a.reportIssued(issued)
	}
	return cmd
}

func only(issued access.Issued, err error) ([]access.Issued, error) {
	return []access.Issued{issued}, err
}

func (a *app) reportIssued(all []access.Issued) error {
	return report(a, all, func(p page) {
		p.row("NAME", "ROLE", "EXPIRES", "CERTIFICATE", "KEY", "HOSTS")
		for _, c := range all {
			rights := cmp.Or(strings.Join(c.Channels, ","), c.Role)
			p.row(c.Name, rights, c.Expires.Format(time.DateOnly), c.Cert, c.Key, strings.Join(c.Hosts, ","))
		}
	})
}

func certsInitCommand(a *app) *cobra.Command {
	return a.issuing(&cobra.Command{
		Use: "init", Args: arguments, Short: "Make a CA",
		Long:    "Make a CA, as ca.crt and ca.key. One that exists is never overwritten. Keep ca.key off the members.",
		Example: "  clusterctl certs init --dir certs",
	}, caDays, func(f access.Folder, _ []string, expires time.Time) ([]access.Issued, error) {
		return only(f.Init(expires))
	})
}

func certsMemberCommand(a *app) *cobra.Command {
	return a.issuing(&cobra.Command{
		Use: "member NAME HOST...", Args: cobra.MinimumNArgs(2), Short: "Make a member's certificate",
		Long:    "Make a member's certificate, for every name and IP address at which it is reached, and for loopback.",
		Example: "  clusterctl certs member n1 10.0.0.1 n1.example.com",
	}, certificateDays, func(f access.Folder, args []string, expires time.Time) ([]access.Issued, error) {
		hosts := strings.Split(strings.Join(args[1:], ","), ",")
		return only(f.Issue(access.Caller{Name: args[0], Role: access.Member}, hosts, expires))
	})
}

func certsClientCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "client NAME", Args: arguments, Short: "Make a client's certificate, with a role",
		Example: "  clusterctl certs client ops --role admin\n" +
			"  clusterctl certs client fx-desk --role write --channels 'fx/*,read:ref/prices'",
	}
	holder := rightsFlags(cmd)
	return a.issuing(cmd, certificateDays,
		func(f access.Folder, args []string, expires time.Time) ([]access.Issued, error) {
			caller, err := holder(args[0])
			if err != nil {
				return nil, err
			}
			return only(f.Issue(caller, nil, expires))
		})
}

func certsRenewCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "renew [NAME...]", Short: "Sign certificates again, or all of them",
		Long: "Sign the named certificates again, or all but the CA. Keys stay, " +
			"so only the .crt files need copying.",
		Example: "  clusterctl certs renew\n  clusterctl certs renew n1 --host n1.example.com",
	}
	hosts := cmd.Flags().StringSlice("host", nil, "a further `HOST` for one member")
	return a.issuing(cmd, certificateDays,
		func(f access.Folder, names []string, expires time.Time) ([]access.Issued, error) {
			if len(*hosts) > 0 && len(names) != 1 {
				return nil, usagef("--host needs the NAME of one member")
			}
			if len(names) == 0 {
				all, err := f.List()
				if err != nil {
					return nil, err
				}
				for _, c := range slices.DeleteFunc(all, access.Issued.IsCA) {
					names = append(names, c.Name)
				}
			}
			renewed := []access.Issued{}
			for _, name := range names {
				issued, err := f.Renew(name, *hosts, expires)
				if err != nil {
					return nil, err
				}
				renewed = append(renewed, issued)
			}
			return renewed, nil
		})
}

func certsListCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "list",
		Args:    arguments,
		Short:   "List the certificates and when they expire",
		Example: "  clusterctl certs list --json",
	}
	folder := folderFlag(cmd)
	cmd.RunE = func(*cobra.Command, []string) error {
		all, err := folder.List()
		if err != nil {
			return err
		}
		return a.reportIssued(all)
	}
	return cmd
}

func certsTokenCommand(a *app) *cobra.Command {
	type added struct {
		Name      string      `json:"name"`
		Role      access.Role `json:"role"`
		Channels  []string    `json:"channels,omitempty"`
		TokenFile string      `json:"token_file"`
		Tokens    string      `json:"tokens"`
	}
	cmd := &cobra.Command{
		Use: "token NAME", Args: arguments, Short: "Make a client's token, with a role",
		Long: "Make a secret. It goes into NAME.token, for the client, and into the file tokens, for the members.",
		Example: "  clusterctl certs token prometheus --role read\n" +
			"  clusterctl certs token fx-desk --role write --channels 'fx/*,read:ref/prices'",
	}
	folder, holder := folderFlag(cmd), rightsFlags(cmd)
	forAeron := cmd.Flags().Bool("aeron", false,
		"make it for Aeron clients, which send it in the clear, and for no others")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		caller, err := holder(args[0])
		if err != nil {
			return err
		}
		door := access.MainDoor
		if *forAeron {
			door = access.AeronDoor
		}
		secret, tokens, err := folder.AddToken(caller, door)
		if err != nil {
			return err
		}
		return report(a, added{caller.Name, caller.Role, caller.Grants.Entries(), secret, tokens}, func(p page) {
			p.linef("give %s to the client, and copy %s to every member", secret, tokens)
		})
	}
	return cmd
}

func certsRevokeCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "revoke NAME", Args: arguments, Short: "Take a certificate back in the whole cluster",
		Long: `Make every member refuse a certificate and its renewals for good, and end its open streams.
NAME is that of a certificate in --dir, or the path of a certificate's file.`,
		Example: "  clusterctl certs revoke gateway\n  clusterctl certs revoke /etc/pki/gateway.crt",
	}
	folder := folderFlag(cmd)
	cmd.RunE = a.connected(func(ctx context.Context, c *client.Client, args []string) error {
		path := args[0]
		isName := filepath.Base(path) == path && filepath.Ext(path) != ".crt" && filepath.Ext(path) != ".pem"
		if isName {
			path = folder.Files(path).Cert
		}
		certificate, err := access.ReadLeaf(path)
		if err != nil {
			return err
		}
		revoked := catalog.Revocation{Key: access.KeyOf(certificate), Name: certificate.Subject.CommonName}
		if err := c.RevokeCertificate(ctx, certificate); err != nil {
			return err
		}
		return report(a, revoked, func(p page) { p.linef("the certificate of %q is revoked", revoked.Name) })
	})
	return cmd
}
