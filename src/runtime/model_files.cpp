#include "runtime/model_files.hpp"

namespace costate {

template FlowModel<float> load_model(const std::filesystem::path&);
template FlowModel<double> load_model(const std::filesystem::path&);
template void save_model(const std::filesystem::path&, const FlowModel<float>&);
template void save_model(const std::filesystem::path&, const FlowModel<double>&);
template Flow<float> import_ffjord(const std::filesystem::path&, LayerType, Activation,
                                   const ImageConfig&);
template Flow<double> import_ffjord(const std::filesystem::path&, LayerType, Activation,
                                    const ImageConfig&);

}  // namespace costate
