package bucket

import (
	"cmp"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"gopkg.in/ini.v1"

	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/credfile"
)

// profile is the settings of the chosen profile in AWS's two files. No error about it quotes a line, which may hold
// a key.
type profile map[string]string

func profileName() string { return cmp.Or(os.Getenv("AWS_PROFILE"), "default") }

func readProfile() (profile, error) {
	config, configErr := readAWSFile("AWS_CONFIG_FILE", "config")
	keys, keysErr := readAWSFile("AWS_SHARED_CREDENTIALS_FILE", "credentials")
	if err := cmp.Or(configErr, keysErr); err != nil {
		return nil, err
	}
	return profileIn(config, keys, profileName())
}

// profileIn refuses what it cannot find. Going on without it would send the requests to Amazon, and not to the server
// that the profile was meant to name.
func profileIn(config, keys *ini.File, name string) (profile, error) {
	found := profile{}
	exists := name == "default"
	take := func(file *ini.File, title string) {
		if section, err := file.GetSection(title); err == nil {
			maps.Copy(found, section.KeysHash())
			exists = true
		}
	}
	if name == "default" {
		take(config, name)
	}
	take(config, "profile "+name)
	take(keys, name)
	if !exists {
		return nil, fault.New(fault.Invalid, "AWS_PROFILE is %.64q, and neither of AWS's files has that profile; "+
			"check it, AWS_CONFIG_FILE and AWS_SHARED_CREDENTIALS_FILE", name)
	}
	if endpoint, given := found["endpoint_url"]; given && endpoint == "" {
		return nil, fault.New(fault.Invalid,
			"the profile %.64q has an empty endpoint_url; fill it in, or take the line out to use Amazon", name)
	}

	// An endpoint for S3 alone stands under "s3 =", in the profile or in a section of services that it names.
	for _, title := range []string{name, "profile " + name, "services " + found["services"]} {
		found["endpoint_url"] = cmp.Or(endpointOfS3(config, title), found["endpoint_url"])
	}
	if services := found["services"]; services != "" && !config.HasSection("services "+services) {
		return nil, fault.New(fault.Invalid,
			"the profile %.64q names a section of services that AWS's config file lacks; add that section", name)
	}
	return found, nil
}

func endpointOfS3(config *ini.File, title string) string {
	section, err := config.GetSection(title)
	if err != nil {
		return ""
	}
	for _, line := range section.Key("s3").NestedValues() {
		if name, value, _ := strings.Cut(line, "="); strings.TrimSpace(name) == "endpoint_url" {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

// readAWSFile takes a file that is not there for an empty one. So it does one in a home that is closed to this
// process, as a service's often is, unless a variable names it.
func readAWSFile(variable, usualName string) (*ini.File, error) {
	home, _ := os.UserHomeDir() // a service may have none, and then has no such file
	path := cmp.Or(os.Getenv(variable), filepath.Join("/", home, ".aws", usualName))
	text, err := credfile.ReadText(path)
	closed := errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.ENOTDIR)
	switch {
	case errors.Is(err, fs.ErrNotExist), closed && os.Getenv(variable) == "":
		return ini.Empty(), nil
	case err != nil:
		return nil, err
	}
	return parseAWSFile(path, []byte(text))
}

func parseAWSFile(path string, text []byte) (*ini.File, error) {
	options := ini.LoadOptions{AllowNestedValues: true, InsensitiveKeys: true, SpaceBeforeInlineComment: true}
	file, err := ini.LoadSources(options, text)
	if err != nil || len(file.Section(ini.DefaultSection).Keys()) > 0 {
		return nil, fault.New(fault.Invalid, "%s is malformed; it should have lines of NAME = VALUE under [default]", path)
	}
	return file, nil
}
