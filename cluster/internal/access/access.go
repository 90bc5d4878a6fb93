// Package access makes, reads and checks credentials: certificates, their authority, and tokens.
// No error from it quotes a secret.
package access

import (
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/tapedeck/tapedeck/archive/fault"
)

// Role is what a caller may do. Each includes the ones before it.
type Role int

// The roles.
const (
	Anyone Role = iota
	Read
	Write
	Admin
	Member
)

var roleNames = []string{"anyone", "read", "write", "admin", "member"}

func (r Role) String() string { return roleNames[r] }

// MarshalText gives the role's name.
func (r Role) MarshalText() ([]byte, error) { return []byte(r.String()), nil }

// ParseRole reads a client's role.
func ParseRole(written string) (Role, error) {
	if role := Role(slices.Index(roleNames, strings.ToLower(written))); role >= Read && role <= Admin {
		return role, nil
	}
	return Anyone, errors.New("the role must be read, write or admin")
}

// Caller is whom a credential stands for.
type Caller struct {
	Name string
	// Role is the most that the caller may do anywhere.
	Role Role
	// Grants, unless it is empty, says on which channels the caller has which role.
	Grants Grants
}

// A name is also the stem of a file's name.
var validName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._@-]{0,62}$`)

var errBadName = errors.New("a name is up to 63 letters, digits, dots, dashes, underscores and @, " +
	"and starts with a letter or digit")

// ErrCallerGone means that a caller has closed its socket, so that nothing says whose it was.
var ErrCallerGone = fault.New(fault.Forbidden, "the caller has hung up")
