#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "backends.hpp"
#include "oarlock/oarlock.hpp"
#include "run.hpp"

namespace {

void print_info() {
  const oarlock::Context context;
  fmt::print("Oarlock {}\nCPU:      {}\nKernels:  {}\nThreads:  {}\n", oarlock::version(),
             oarlock::cpu_info().name, name_of(context.isa()), context.threads());
  oarlock::cli::print_backends();
}

}  // namespace

int main(int count, char** arguments) try {
  CLI::App app("The linear-algebra layer of a machine-learning runtime", "oarlock");
  app.set_version_flag("--version", std::string(oarlock::version()));
  app.require_subcommand(1);
  int status = 0;

  app.add_subcommand("info", "Show the CPU, the settings and the vendors' libraries found")
      ->callback(print_info);

  std::string trace;
  CLI::App* bench = app.add_subcommand("bench", "Time calls on every back end");
  bench->add_option("--replay", trace, "A file that OARLOCK_TRACE wrote")->required();
  bench->callback([&] { oarlock::cli::replay(trace); });

  // The command's own arguments are passed on untouched, so they are kept from the parser.
  CLI::App* run =
      app.add_subcommand("run", "Start a program with liboarlock_blas.so preloaded: oarlock run -- COMMAND");
  std::vector<std::string> command;
  if (count > 2 && std::string_view(arguments[1]) == "run") {
    const bool has_dashes = std::string_view(arguments[2]) == "--";
    if (has_dashes || arguments[2][0] != '-') {
      command.assign(arguments + (has_dashes ? 3 : 2), arguments + count);
      count = 2;
    }
  }
  run->callback([&] {
    if (command.empty()) throw CLI::RequiredError("COMMAND");
    status = oarlock::cli::run_with_preload(command);
  });

  CLI11_PARSE(app, count, arguments);
  return status;
} catch (const std::exception& error) {
  fmt::print(stderr, "oarlock: {}\n", error.what());
  return 1;
}
