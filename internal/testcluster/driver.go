package testcluster

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

const driverVariable = "TESTCLUSTER_DRIVER"

// Main runs a package's tests and returns their exit code, for TestMain:
//
//	func TestMain(m *testing.M) { os.Exit(testcluster.Main(m)) }
//
// Under the compose driver it creates the containers first, so that a broken
// Docker fails once rather than in every test, and removes them before it
// returns. Without Main, or after Ctrl-C, they go just after the process has.
func Main(m *testing.M) int {
	code := 1
	err := prepareDriver()
	if err == nil {
		code = m.Run()
		err = projects.removeIdle()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "testcluster:", err)
		os.Exit(1) // also fails a TestMain that ignores our result
	}
	return code
}

func prepareDriver() error {
	compose, err := composeChosen()
	if err != nil || !compose {
		return err
	}
	p, err := projects.take()
	if err == nil {
		projects.put(p)
	}
	return err
}

func composeChosen() (bool, error) {
	switch name := strings.ToLower(strings.TrimSpace(os.Getenv(driverVariable))); name {
	case "", "process":
		return false, nil
	case "compose":
		return true, nil
	default:
		return false, fmt.Errorf(`%s is %q: want "process" or "compose"`, driverVariable, name)
	}
}
